"""The one way by which work is marked as merged, whether a delivery or a pull request landed it."""

from collections.abc import Iterable

from taskyard_common.internal.v1.stored_pb2 import Work
from taskyard_common.models import choice_for
from taskyard_scheduler.core.model.project import DAY, Project
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import hooks
from taskyard_scheduler.core.shared.reads import Reading

# By the task's id, so that work which lands on a second branch is not counted again.
MERGED = Kind("merged", Work)
_KEPT_SECONDS = 365 * DAY


def work_of(task: TaskRecord) -> Work:
    fields = task.scheduling.fields
    return Work(
        task_id=task.id,
        executor=task.executor,
        model=choice_for(fields, task.executor).model,
        repo=fields.repo,
        finished_at=task.finished_at,
    )


def unless_merged(state: State, task: TaskRecord) -> Reading[Work | None]:
    return None if (yield from reads.find_document(state, MERGED, task.id)) else work_of(task)


def mark(state: State, project: Project, work: Work) -> None:
    state.archive(MERGED, work.task_id, work, state.now + _KEPT_SECONDS)
    for hook in hooks(state).on_merged:
        hook(state, project, work)


def settle(state: State, seqs: Iterable[int]) -> None:
    """These tasks' work waits for review no more."""
    state.changes.unmerged.update(dict.fromkeys(seqs))
