"""Adding instructions to a task, or starting a follow-up with them."""

from taskyard._support.limits import KIB, MAX_AMENDMENTS_BYTES
from taskyard._support.times import timestamp
from taskyard.errors import TaskyardError, denied, failed_precondition, invalid, quoted
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_common.candidates import BEST_OF_LABEL
from taskyard_common.features import ATTACHMENTS
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.models import hand_to
from taskyard_scheduler.core.model.record import (
    FINISHED,
    PROCESSING,
    TaskRecord,
    wrong_status,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import Amended, WithTask, hooks
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import (
    backlog,
    follow_ups,
    intake,
    lifecycle,
    readiness,
    spec_edits,
    versions,
)
from taskyard_scheduler.core.tasks.attachments import attach, check_sizes, load_sizes

# These belong to one submission, and not to its follow-up.
_NOT_INHERITED = ("after", "approval_reason", "idempotency_key", "name", "start_at", "trace_parent")


def amend(state: State, request: api.AmendTaskRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    task = yield from reads.find_task(state, request.project, request.id)
    check_sizes(request.attachments, (yield from load_sizes(request.project, request.attachments)))
    newest, cancelled = yield from follow_ups.newest(state, task)
    try:
        delivery, amended = yield from _amend(state, newest, request, caller)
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


def _amend(state: State, task: TaskRecord, request: api.AmendTaskRequest, caller: Caller) -> Reading[Amended]:
    text = request.text
    for check in hooks(state).check_amend:
        check(state, task)
    for take in hooks(state).take_amendment:
        if taken := take(state, task, request, caller):
            return taken
    if follow_ups.can_follow(task):
        spec = (yield from spec_edits.load_specs([task]))[0]
        attach(spec, request.attachments, drop_oldest=True)
        return api.AMEND_DELIVERY_FOLLOW_UP, _follow_up(state, task, spec, text, caller)
    if task.status in FINISHED:
        raise wrong_status(task, f"run `taskyard retry {task.short_id}` first")
    backlog.require_memory(state, task.project)
    if request.attachments:
        yield from _attach(state, task, request, caller)
    delivery = add_amendment(state, task, text, caller)
    for react in hooks(state).on_amend:
        delivery = react(state, task, text, caller) or delivery
    return delivery, task


def _attach(state: State, task: TaskRecord, request: api.AmendTaskRequest, caller: Caller) -> Reading[None]:
    if task.is_pipeline:
        raise failed_precondition(f"Task {task.short_id} is a pipeline, which takes only words now")
    spec = (yield from spec_edits.load_specs([task]))[0]
    check_amendment(state, task, request.text, caller)
    if task.status == PROCESSING and ATTACHMENTS not in state.nodes[task.node_id].stored.node.offer.features:
        raise failed_precondition(
            f"Task {task.short_id} runs on a node that takes no files: attach them when it has ended"
        )
    attach(spec, request.attachments)
    spec_edits.replace_spec(state, task, spec)
    notes = task.edit_notes()
    notes.ClearField("amended_attachments")
    notes.amended_attachments.extend(spec.attachments)


def check_amendment(state: State, task: TaskRecord, text: str, caller: Caller) -> api.AmendDelivery.ValueType:
    """An approval covers the words that were approved, so new ones need an approver too."""
    earlier = task.noted.task.amendments
    if sum(each.ByteSize() for each in earlier) + len(text.encode()) > MAX_AMENDMENTS_BYTES:
        raise invalid(f"A task's amendments may total {MAX_AMENDMENTS_BYTES // KIB} KiB: submit a new task")
    if task.status != PROCESSING:
        return api.AMEND_DELIVERY_AT_START
    delivery = _live_delivery(state, task)
    if readiness.needs_approval(task) and not caller.may_approve:
        raise denied(f"Task {task.short_id} runs on an approval: only someone who may approve can amend it")
    return delivery


def add_amendment(state: State, task: TaskRecord, text: str, caller: Caller) -> api.AmendDelivery.ValueType:
    delivery, earlier = check_amendment(state, task, text, caller), task.noted.task.amendments
    if task.status == PROCESSING:
        task.edit_notes().amended_in_run = True
        if connection := state.nodes[task.node_id].connection:
            state.outbound(connection).message.amends.add(
                attempt_token=task.token,
                index=len(earlier),
                text=text,
                attachments=task.noted.amended_attachments,
            )
    elif not caller.may_approve:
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
    raise failed_precondition(
        f"The executor {task.executor} takes no instructions while it runs: amend it when it has completed"
    )


def _follow_up(state: State, task: TaskRecord, spec: TaskSpec, text: str, caller: Caller) -> TaskRecord:
    backlog.require_room(state, task.project, 1)
    for field in _NOT_INHERITED:
        spec.ClearField(field)  # type: ignore[arg-type]
    spec.prompt, spec.follows = text, task.id
    follow_ups.lift_cap(spec, task)
    spec.labels.pop(BEST_OF_LABEL, None)
    spec.approval = readiness.needs_approval(task) and not caller.may_approve
    if spec.participant_id:
        spec.executor = ""  # The participant may have moved to another.
    intake.complete_spec(state, task.project, spec)
    if spec.executor in task.scheduling.requirement.executors:
        # The conversation is with the executor that ran the task, which may be a fallback.
        hand_to(spec, task.executor, task.scheduling.fields)
    follow_up = lifecycle.create(state, task.project, spec, caller.actor)
    follow_ups.inherit(state, follow_up, task)
    readiness.admit(state, follow_up)
    return follow_up
