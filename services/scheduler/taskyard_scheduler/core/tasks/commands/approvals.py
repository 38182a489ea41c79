"""Approving and rejecting held tasks."""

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
    backlog,
    bulk,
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


def _to_approve(state: State, named: TaskRecord, version: int, caller: Caller) -> TaskRecord:
    task = _held_for(state, named)
    for check in hooks(state).check_approve:
        check(state, task, caller)
    if version:
        versions.require_version(named, version)
    else:
        versions.require_unchanged(named, caller)
    if task is not named:
        versions.require_unchanged(task, caller)
    return task


def _approve(state: State, task: TaskRecord, actor: str, reason: str) -> None:
    task.edit_notes().ClearField("revisions")
    move(state, task, events.EVENT_TYPE_APPROVED, _decide(state, task, True, actor, reason))
    readiness.admit(state, task)


def _reject(state: State, task: TaskRecord, actor: str, reason: str) -> None:
    detail = _decide(state, task, False, actor, reason)
    failure = Failure(code=FAILURE_CODE_REJECTED, message=f"Rejected by {actor}{lifecycle.because(reason)}")
    lifecycle.give_up(state, task, failure, events.EVENT_TYPE_REJECTED, detail)


def approve(state: State, request: api.ApproveTaskRequest, caller: Caller) -> Reading[WithTask]:
    named = yield from reads.find_task(state, request.project, request.id)
    _approve(state, _to_approve(state, named, request.version, caller), caller.actor, request.reason)
    return WithTask(api.ApproveTaskResponse(), named.seq)


def reject(state: State, request: api.RejectTaskRequest, caller: Caller) -> Reading[WithTask]:
    named = yield from reads.find_task(state, request.project, request.id)
    _reject(state, _held_for(state, named), caller.actor, request.reason)
    return WithTask(api.RejectTaskResponse(), named.seq)


def approve_many(
    state: State, request: api.ApproveTasksRequest, caller: Caller
) -> Reading[api.ApproveTasksResponse]:
    shown = dict(zip(request.ids, request.versions, strict=False))

    def check(id: str, named: TaskRecord) -> TaskRecord:
        return _to_approve(state, named, shown.get(id, 0), caller)

    def act(tasks: list[TaskRecord]) -> None:
        backlog.require_deliverable(
            state, state.project(request.project), events.EVENT_TYPE_APPROVED, len(tasks)
        )
        for task in tasks:
            _approve(state, task, caller.actor, request.reason)

    return bulk.act_on_each(state, request, api.ApproveTasksResponse(), check, act)


def reject_many(
    state: State, request: api.RejectTasksRequest, caller: Caller
) -> Reading[api.RejectTasksResponse]:
    def act(tasks: list[TaskRecord]) -> None:
        backlog.require_deliverable(
            state, state.project(request.project), events.EVENT_TYPE_REJECTED, len(tasks)
        )
        readiness.unlink_all(state, tasks)
        for task in tasks:
            _reject(state, task, caller.actor, request.reason)

    return bulk.act_on_each(
        state, request, api.RejectTasksResponse(), lambda _, task: _held_for(state, task), act
    )
