"""Changing a stored spec. The handler must have begun with Recall(after_commit=True)."""

from collections.abc import Sequence

from taskyard.v1.task_pb2 import TaskSpec
from taskyard_scheduler.core import readiness
from taskyard_scheduler.core.briefs import spec_row
from taskyard_scheduler.core.recall import Recall, Steps
from taskyard_scheduler.core.record import TaskRecord
from taskyard_scheduler.core.state import State
from taskyard_scheduler.core.terms import terms_of


def load_specs(tasks: Sequence[TaskRecord]) -> Steps[list[TaskSpec]]:
    found = yield Recall(specs=[task.seq for task in tasks])
    return [TaskSpec.FromString(found.specs[task.seq]) for task in tasks]


def replace_spec(state: State, task: TaskRecord, spec: TaskSpec) -> None:
    encoded = spec.SerializeToString()
    state.queue.remove(task)
    task.terms = terms_of(encoded)
    state.changes.edited_specs.append(spec_row(task.seq, spec, encoded))
    state.touch(task)
    readiness.enqueue_if_ready(state, task)
