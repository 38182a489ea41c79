"""Approving and rejecting a held task."""

from taskyard._support.times import timestamp
from taskyard.errors import failed_precondition
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_pb2 import FAILURE_CODE_REJECTED, Decision, Failure
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.record import (
    TaskRecord,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask, hooks
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import (
    lifecycle,
    readiness,
    versions,
)


def _held_for(state: State, task: TaskRecord) -> TaskRecord:
    """The task itself, or the delivery of a pipeline that waits to land."""
    if task.held:
        return task
    for find in hooks(state).find_held:
        if held := find(state, task):
            return held
    raise failed_precondition(
        f"Task {task.short_id} is not waiting for approval: see `taskyard explain {task.short_id}`"
    )


def _decide(state: State, task: TaskRecord, approved: bool, actor: str, reason: str) -> Event:
    decision = Decision(approved=approved, actor=actor, reason=reason, time=timestamp(state.now))
    task.edit_notes().task.decision.CopyFrom(decision)
    readiness.set_held(state, task, False)
    return Event(actor=actor, message=reason)


def approve(state: State, request: api.ApproveTaskRequest, caller: Caller) -> Reading[WithTask]:
    named = yield from reads.find_task(state, request.project, request.id)
    task = _held_for(state, named)
    for check in hooks(state).check_approve:
        check(state, task, caller)
    if request.version:
        versions.require_version(named, request.version)
    else:
        versions.require_unchanged(named, caller)
    if task is not named:
        versions.require_unchanged(task, caller)
    task.edit_notes().ClearField("revisions")
    move(state, task, events.EVENT_TYPE_APPROVED, _decide(state, task, True, caller.actor, request.reason))
    readiness.admit(state, task)
    return WithTask(api.ApproveTaskResponse(), named.seq)


def reject(state: State, request: api.RejectTaskRequest, caller: Caller) -> Reading[WithTask]:
    named = yield from reads.find_task(state, request.project, request.id)
    task = _held_for(state, named)
    detail = _decide(state, task, False, caller.actor, request.reason)
    message = f"Rejected by {caller.actor}{lifecycle.because(request.reason)}"
    failure = Failure(code=FAILURE_CODE_REJECTED, message=message)
    lifecycle.give_up(state, task, failure, events.EVENT_TYPE_REJECTED, detail)
    return WithTask(api.RejectTaskResponse(), named.seq)
