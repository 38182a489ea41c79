"""Keeping the store's list of completed work that nobody has merged, replaced or dismissed."""

from taskyard.errors import denied, failed_precondition
from taskyard.v1 import review_service_pb2 as api
from taskyard.v1.access_service_pb2 import PRINCIPAL_KIND_PERSON
from taskyard.v1.event_pb2 import EVENT_TYPE_COMPLETED, EVENT_TYPE_CREATED
from taskyard.v1.task_pb2 import STAGE_DELIVER, Result
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access import principals
from taskyard_scheduler.core.features.review import merged
from taskyard_scheduler.core.model.changes import EventRow
from taskyard_scheduler.core.model.record import COMPLETED, TaskRecord, status_name
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading


def listen(state: State, rows: list[EventRow]) -> None:
    tasks = state.tasks
    for row in rows:
        if (task := tasks[row[1]]).scheduling.requirement.repos:
            if row[3] == EVENT_TYPE_CREATED:
                _give_owner(state, task)
            elif row[3] == EVENT_TYPE_COMPLETED:
                _completed(state, task)


def _give_owner(state: State, task: TaskRecord) -> None:
    """Steps, candidates and a delivery's rebases get none: another task stands for their work."""
    notes = task.noted
    is_part = notes.HasField("step") or notes.best_of or notes.review.serves_delivery
    if notes.review.owner or (is_part and not (task.is_pipeline or task.has_candidates)):
        return
    review = task.edit_notes().review
    _, review.owner = state.changes.created[task.seq]
    principal = principals.find(state, task.project.stored.workspace, review.owner)
    review.is_shared = principal is None or principal.kind != PRINCIPAL_KIND_PERSON


def _completed(state: State, task: TaskRecord) -> None:
    notes = task.noted
    review = notes.review
    if notes.step.stage == STAGE_DELIVER and not task.is_pipeline:
        merged.settle(state, review.carries)
        if review.HasField("lands"):
            merged.mark(state, task.project, review.lands)
    elif review.owner and _has_commit(task):
        merged.settle(state, review.carries)
        if task.is_pipeline and notes.step.stage == STAGE_DELIVER:
            merged.mark(state, task.project, merged.work_of(task))
        elif _has_changes(task):
            state.changes.unmerged[task.seq] = (task.seq, task.project.name, review.owner, review.is_shared)


def _has_commit(task: TaskRecord) -> bool:
    return task.is_pipeline or bool(Result.FromString(task.result or b"").commit_sha)


def _has_changes(task: TaskRecord) -> bool:
    if task.result is None:  # A pipeline's result was committed before the review of its merge.
        return True
    result = Result.FromString(task.result)
    return bool(result.line.files_changed if result.HasField("line") else result.files_changed)


def dismiss(
    state: State, request: api.DismissWorkRequest, caller: Caller
) -> Reading[api.DismissWorkResponse]:
    found = yield from reads.find_tasks(state, request.project, request.ids)
    for task in found:
        if task.status != COMPLETED:
            raise failed_precondition(
                f"Task {task.short_id} is {status_name(task.status)}: only completed work can be dismissed"
            )
        if (owner := task.noted.review.owner) not in ("", caller.actor) and not caller.may_approve:
            raise denied(f"Task {task.short_id} is {owner}'s: only they or an approver can dismiss it")
    merged.settle(state, (task.seq for task in found))
    return api.DismissWorkResponse(ids=[task.id for task in found])
