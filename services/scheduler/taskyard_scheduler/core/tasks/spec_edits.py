"""Changing a stored spec. The handler must have begun with StoreRead(after_commit=True)."""

from collections.abc import Sequence

from taskyard.v1.task_pb2 import TaskSpec
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import scheduling_spec_of
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import attachments, readiness
from taskyard_scheduler.core.tasks.briefs import spec_row


def load_specs(tasks: Sequence[TaskRecord]) -> Reading[list[TaskSpec]]:
    found = yield StoreRead(specs=[task.seq for task in tasks])
    return [TaskSpec.FromString(found.specs[task.seq]) for task in tasks]


def replace_spec(state: State, task: TaskRecord, spec: TaskSpec) -> None:
    encoded = spec.SerializeToString()
    state.queue.remove(task)
    if spec.attachments and not task.scheduling.fields.attachments:
        attachments.index(state, task)
    task.scheduling = scheduling_spec_of(encoded)
    state.changes.edited_specs.append(spec_row(task.seq, spec, encoded))
    state.touch(task)
    readiness.enqueue_if_ready(state, task)
