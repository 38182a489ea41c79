"""Cancelling, approving, rejecting, assigning and amending one task."""

from contextlib import suppress

from taskyard._support.limits import KIB, MAX_AMENDMENTS_BYTES
from taskyard._support.times import timestamp
from taskyard.errors import TaskyardError, denied, invalid, not_now, quoted
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.access_service_pb2 import PRINCIPAL_KIND_BOT
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_pb2 import FAILURE_CODE_REJECTED, Decision, Failure, TaskSpec
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access import principals
from taskyard_scheduler.core.features.participants.rules import VOTE
from taskyard_scheduler.core.features.pipelines import hooks
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    COMPLETED,
    FINISHED,
    PENDING,
    PROCESSING,
    TaskRecord,
    status_name,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import backlog, follow_ups, lifecycle, readiness, spec_edits, versions

# These belong to one submission, and not to its follow-up.
_NOT_INHERITED = ("after", "approval_reason", "idempotency_key", "name", "start_at", "trace_parent")


def _wrong_status(task: TaskRecord, remedy: str) -> TaskyardError:
    return not_now(f"Task {task.short_id} is {status_name(task.status)}: {remedy}")


def cancel(state: State, request: api.CancelTaskRequest, caller: Caller) -> Reading[WithTask]:
    task = yield from reads.find_task(state, request.project, request.id)
    if task.status not in FINISHED:
        lifecycle.cancel(state, task, caller.actor, request.reason)
    elif task.status != CANCELLED:
        raise _wrong_status(task, "there is nothing left to cancel")
    return WithTask(api.CancelTaskResponse(), task.seq)


def _find_held(state: State, project: str, prefix: str) -> Reading[TaskRecord]:
    task = yield from reads.find_task(state, project, prefix)
    if not task.held:
        raise not_now(
            f"Task {task.short_id} is not waiting for approval: see `taskyard explain {task.short_id}`"
        )
    return task


def _decide(state: State, task: TaskRecord, approved: bool, actor: str, reason: str) -> Event:
    decision = Decision(approved=approved, actor=actor, reason=reason, time=timestamp(state.now))
    task.edit_notes().task.decision.CopyFrom(decision)
    readiness.set_held(state, task, False)
    return Event(actor=actor, message=reason)


def _is_bot(state: State, caller: Caller) -> bool:
    stored = state.documents(principals.TOKENS).get(caller.token_id)
    principal = stored and principals.find(state, stored.token.workspace, stored.token.principal)
    return principal is not None and principal.kind == PRINCIPAL_KIND_BOT


def approve(state: State, request: api.ApproveTaskRequest, caller: Caller) -> Reading[WithTask]:
    task = yield from _find_held(state, request.project, request.id)
    if task.noted.task.checkpoint.landing.check_files and _is_bot(state, caller):
        raise denied(f"Task {task.short_id} lands changed checks, which only a person may approve")
    if request.version:
        versions.require_version(task, request.version)
    else:
        versions.require_unchanged(task, caller)
    task.edit_notes().ClearField("revisions")
    move(state, task, events.EVENT_TYPE_APPROVED, _decide(state, task, True, caller.actor, request.reason))
    readiness.admit(state, task)
    return WithTask(api.ApproveTaskResponse(), task.seq)


def reject(state: State, request: api.RejectTaskRequest, caller: Caller) -> Reading[WithTask]:
    task = yield from _find_held(state, request.project, request.id)
    detail = _decide(state, task, False, caller.actor, request.reason)
    message = f"Rejected by {caller.actor}{lifecycle.because(request.reason)}"
    failure = Failure(code=FAILURE_CODE_REJECTED, message=message)
    lifecycle.give_up(state, task, failure, events.EVENT_TYPE_REJECTED, detail)
    return WithTask(api.RejectTaskResponse(), task.seq)


def assign(state: State, request: api.AssignTaskRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    task = yield from reads.find_task(state, request.project, request.id)
    if task.is_pipeline:
        raise not_now(f"Task {task.short_id} is a pipeline, which runs on no node: assign one of its steps")
    spec = (yield from spec_edits.load_specs([task]))[0]
    if spec.node != request.node:
        if task.status != PENDING:
            raise _wrong_status(task, "only a pending task can be assigned")
        spec.node = request.node
        where = f"the node {quoted(request.node)}" if request.node else "any node"
        versions.record_change(task, caller, f"assigned it to {where}")
        if not caller.may_approve:  # An approval covers where the task runs.
            readiness.ask_again(state, task)
        spec_edits.replace_spec(state, task, spec)
        move(state, task, events.EVENT_TYPE_ASSIGNED, Event(actor=caller.actor, message=request.node))
    return WithTask(api.AssignTaskResponse(), task.seq)


def amend(state: State, request: api.AmendTaskRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    task = yield from reads.find_task(state, request.project, request.id)
    newest, cancelled = yield from follow_ups.newest(state, task)
    try:
        delivery, amended = yield from _amend(state, newest, request.text, caller)
    except TaskyardError as error:
        if newest is task:
            raise
        message = (
            f"The newest follow-up of {task.short_id} is {newest.short_id}. {error.message}. "
            f"To go on without it, submit a task with --follows {task.short_id}"
        )
        raise TaskyardError(error.code, message, reason=error.reason, retry_after=error.retry_after) from None
    response = api.AmendTaskResponse(
        delivery=delivery,
        newest_follow_up="" if newest is task else newest.id,
        cancelled_follow_ups=[each.id for each in cancelled],
    )
    return WithTask(response, amended.seq)


def _amend(
    state: State, task: TaskRecord, text: str, caller: Caller
) -> Reading[tuple[api.AmendDelivery.ValueType, TaskRecord]]:
    if task.noted.HasField("step"):
        hooks.check_amendable(state, task)
    if task.status == COMPLETED and task.scheduling.fields.task_type == VOTE:
        raise _wrong_status(task, "a vote that is cast cannot be amended")
    if follow_ups.can_follow(task):
        spec = (yield from spec_edits.load_specs([task]))[0]
        return api.AMEND_DELIVERY_FOLLOW_UP, _follow_up(state, task, spec, text, caller)
    if task.status in FINISHED:
        raise _wrong_status(task, f"run `taskyard retry {task.short_id}` first")
    delivery = add_amendment(state, task, text, caller)
    if task.is_pipeline:
        delivery = api.AMEND_DELIVERY_NEW_PLAN
        for worker in hooks.replan(state, task, caller):
            with suppress(TaskyardError):  # Then its reviewer is the first to read it.
                add_amendment(state, worker, text, caller)
    return delivery, task


def add_amendment(state: State, task: TaskRecord, text: str, caller: Caller) -> api.AmendDelivery.ValueType:
    """An approval covers the words that were approved, so new ones need an approver too."""
    earlier = task.noted.task.amendments
    if sum(each.ByteSize() for each in earlier) + len(text.encode()) > MAX_AMENDMENTS_BYTES:
        raise invalid(f"A task's amendments may total {MAX_AMENDMENTS_BYTES // KIB} KiB: submit a new task")
    unapproved = readiness.needs_approval(task) and not caller.may_approve
    delivery = api.AMEND_DELIVERY_AT_START
    if task.status == PROCESSING:
        delivery = _live_delivery(state, task)
        if unapproved:
            raise denied(
                f"Task {task.short_id} runs on an approval: only someone who may approve can amend it"
            )
        task.edit_notes().amended_in_run = True
        if connection := state.nodes[task.node_id].connection:
            state.outbound(connection).message.amends.add(
                attempt_token=task.token, index=len(earlier), text=text
            )
    elif unapproved:
        readiness.ask_again(state, task)
    versions.record_change(task, caller, f"added {quoted(text, 300)}")
    task.edit_notes().task.amendments.add(text=text, actor=caller.actor, time=timestamp(state.now))
    move(state, task, events.EVENT_TYPE_AMENDED, Event(actor=caller.actor, message=text))
    return delivery


def _live_delivery(state: State, task: TaskRecord) -> api.AmendDelivery.ValueType:
    offers = () if task.account is None else state.nodes[task.node_id].stored.node.offer.executors
    for offer in offers:
        if offer.name == task.executor and offer.amend:
            return offer.amend
    raise not_now(
        f"The executor {task.executor} takes no instructions while it runs: amend it when it has completed"
    )


def _follow_up(state: State, task: TaskRecord, spec: TaskSpec, text: str, caller: Caller) -> TaskRecord:
    backlog.require_room(state, 1)
    for field in _NOT_INHERITED:
        spec.ClearField(field)  # type: ignore[arg-type]
    spec.prompt, spec.follows = text, task.id
    spec.approval = readiness.needs_approval(task) and not caller.may_approve
    if task.executor != spec.executor:  # The conversation is the fallback's.
        others = [name for name in task.scheduling.requirement.executors if name != task.executor]
        spec.executor, spec.fallback_executors[:] = task.executor, others
    follow_up = lifecycle.create(state, task.project, spec, caller.actor)
    follow_ups.inherit(state, follow_up, task)
    readiness.admit(state, follow_up)
    return follow_up
