"""The size of a batch as a whole. It is one commit, during which nothing else is dispatched."""

from collections.abc import Sequence

from taskyard._support.limits import MAX_BATCH_TASKS
from taskyard.errors import invalid
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_gateway.validation import fields

MOST_DEPENDENCIES = 100_000
MOST_LABELS = 200_000


def check_batch_size(specs: Sequence[TaskSpec]) -> None:
    fields.at_most("The batch", specs, MAX_BATCH_TASKS)
    tasks = dependencies = labels = 0
    for spec in specs:
        tasks += 1 + spec.best_of
        dependencies += len(spec.after)
        labels += len(spec.labels)
    if dependencies > MOST_DEPENDENCIES:
        raise invalid(
            f"The batch has {dependencies:,} dependencies and the limit is {MOST_DEPENDENCIES:,}: "
            "to run many tasks after many others, put one task between them"
        )
    if labels > MOST_LABELS:
        raise invalid(f"The batch has {labels:,} labels and the limit is {MOST_LABELS:,}: split it")
    if tasks > MAX_BATCH_TASKS and len(specs) > 1:  # A lone task's best_of has a limit of its own.
        raise invalid(
            f"The batch has {tasks:,} tasks and candidates and the limit is {MAX_BATCH_TASKS:,}: split it"
        )
