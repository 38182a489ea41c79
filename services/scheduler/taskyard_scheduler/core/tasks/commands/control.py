"""Cancelling tasks, and tying one to a node."""

from taskyard.errors import quoted
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.event_pb2 import Event
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    FINISHED,
    PENDING,
    TaskRecord,
    wrong_status,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask, hooks
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import (
    backlog,
    bulk,
    lifecycle,
    readiness,
    spec_edits,
    versions,
)


def cancel(state: State, request: api.CancelTaskRequest, caller: Caller) -> Reading[WithTask]:
    task = yield from reads.find_task(state, request.project, request.id)
    if _to_cancel(task):
        lifecycle.cancel(state, task, caller.actor, request.reason, keep_work=True)
    return WithTask(api.CancelTaskResponse(), task.seq)


def cancel_many(
    state: State, request: api.CancelTasksRequest, caller: Caller
) -> Reading[api.CancelTasksResponse]:
    def act(tasks: list[TaskRecord]) -> None:
        backlog.require_deliverable(
            state, state.project(request.project), events.EVENT_TYPE_CANCELLED, len(tasks)
        )
        lifecycle.cancel_all(state, tasks, caller.actor, request.reason, keep_work=True)

    return bulk.act_on_each(state, request, api.CancelTasksResponse(), lambda _, task: _to_cancel(task), act)


def _to_cancel(task: TaskRecord) -> TaskRecord | None:
    """None if it is cancelled already."""
    if task.status not in FINISHED:
        return task
    if task.status != CANCELLED:
        raise wrong_status(task, "there is nothing left to cancel")
    return None


def assign(state: State, request: api.AssignTaskRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    task = yield from reads.find_task(state, request.project, request.id)
    for check in hooks(state).check_assign:
        check(task)
    spec = (yield from spec_edits.load_specs([task]))[0]
    if spec.node != request.node:
        if task.status != PENDING:
            raise wrong_status(task, "only a pending task can be assigned")
        spec.node = request.node
        where = f"the node {quoted(request.node)}" if request.node else "any node"
        versions.record_change(task, caller, f"assigned it to {where}")
        if not caller.may_approve:  # An approval covers where the task runs.
            readiness.ask_again(state, task)
        spec_edits.replace_spec(state, task, spec)
        move(state, task, events.EVENT_TYPE_ASSIGNED, Event(actor=caller.actor, message=request.node))
    return WithTask(api.AssignTaskResponse(), task.seq)
