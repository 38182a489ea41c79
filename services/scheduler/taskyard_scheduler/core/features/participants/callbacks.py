"""What an outside agent says of the task that it was sent."""

import hmac

from google.protobuf.struct_pb2 import Struct

from taskyard._support.limits import MAX_INLINE_OUTPUT_BYTES, MAX_NAME_LENGTH, MAX_NOTE_BYTES
from taskyard._support.times import duration
from taskyard.errors import Code, TaskyardError, denied, failed_precondition, invalid
from taskyard.redaction import guesser, start_of
from taskyard.v1 import participant_service_pb2 as api
from taskyard.v1.node_service_pb2 import AttemptResult
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED, Failure, Result
from taskyard.webhooks import EXECUTOR_KIND
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.participants import rules
from taskyard_scheduler.core.model.record import COMPLETED, PROCESSING, TaskRecord, status_name
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import reports

Callback = api.CompleteTaskRequest | api.FailTaskRequest | api.ReportProgressRequest

_MOST_FILES = 1000


def _find(state: State, request: Callback, caller: Caller) -> Reading[TaskRecord]:
    task = yield from reads.find_task(state, request.project, request.id)
    if not caller.system_admin:
        if not caller.principal or caller.principal != task.scheduling.fields.participant_id:
            raise denied(
                f"Only the participant of task {task.short_id} can report on it: "
                "use a token from `taskyard token create --as PARTICIPANT --permission report`"
            )
        rules.find_active(state, request.project, caller.principal)
    return task


def _is_current(task: TaskRecord, token: str) -> bool:
    return hmac.compare_digest(token.encode(), task.token.encode())


def _require_open(state: State, task: TaskRecord, token: str) -> None:
    if task.status != PROCESSING or (token and not _is_current(task, token)):
        how = (
            "has moved on to another attempt"
            if task.status == PROCESSING
            else f"is {status_name(task.status)}"
        )
        message = f"Task {task.short_id} {how}: stop, and wait for a new dispatch"
        raise TaskyardError(Code.FAILED_PRECONDITION, message, reason="ATTEMPT_OVER")
    if not task.noted.callback_seconds and not _is_being_dispatched(state, task):
        raise failed_precondition(
            f"Task {task.short_id} runs on a node, which reports its result: cancel it to stop it"
        )


def _earlier_dispatches(task: TaskRecord) -> list[int]:
    """Those that a callback with no token could be about, besides the current one."""
    dispatches = list(task.noted.open_dispatches)
    return dispatches[:-1] if task.noted.callback_seconds else dispatches


def _ambiguous(task: TaskRecord) -> TaskyardError:
    message = (
        f"An earlier attempt of task {task.short_id} may still be at work, and this could be its report: "
        "send the attempt_token of the dispatch"
    )
    return TaskyardError(Code.FAILED_PRECONDITION, message, reason="ATTEMPT_UNKNOWN")


def _end_attempt(state: State, task: TaskRecord, report: AttemptResult) -> None:
    if task.noted.open_dispatches:
        task.edit_notes().open_dispatches[:] = _earlier_dispatches(task)
    reports.apply_result(state, task, report)


def _is_being_dispatched(state: State, task: TaskRecord) -> bool:
    """A quick agent calls back before its node has reported the 2xx. The node's report is then refused."""
    offers = state.nodes[task.node_id].stored.node.offer.executors
    return any(offer.name == task.executor and offer.kind == EXECUTOR_KIND for offer in offers)


def _result(state: State, task: TaskRecord, body: Struct) -> Result:
    result, fields = Result(), body.fields
    result.evidence.duration.CopyFrom(duration(max(state.now - task.started_at, 0)))
    if not fields:
        return result
    result.data.struct_value.CopyFrom(body)

    def text(name: str, most_bytes: int) -> str:
        return (
            fields[name].string_value.encode()[:most_bytes].decode(errors="ignore") if name in fields else ""
        )

    summary = text("summary", MAX_INLINE_OUTPUT_BYTES)
    result.summary = (
        guesser.text(start_of(summary, MAX_NOTE_BYTES)).encode()[:MAX_NOTE_BYTES].decode(errors="ignore")
    )
    result.output = text("output", MAX_INLINE_OUTPUT_BYTES) or summary
    result.commit_sha = text("commit_sha", MAX_NAME_LENGTH)
    if "files_changed" in fields:
        paths = fields["files_changed"].list_value.values[:_MOST_FILES]
        result.files_changed.extend(path.string_value for path in paths if path.string_value)
    return result


def complete(state: State, request: api.CompleteTaskRequest, caller: Caller) -> Reading[WithTask]:
    task = yield from _find(state, request, caller)
    repeated = task.status == COMPLETED and _is_current(task, request.attempt_token)
    if not repeated:
        _require_open(state, task, request.attempt_token)
        # An earlier attempt's answer serves too, if it was asked the same.
        if not request.attempt_token and {*_earlier_dispatches(task)} - {len(task.noted.task.amendments)}:
            raise _ambiguous(task)
        result = _result(state, task, request.result)
        # The attempt stays open, so that the agent can correct its vote.
        if objection := rules.check_vote(state, task, result):
            raise invalid(objection.message)
        _end_attempt(state, task, AttemptResult(result=result))
    return WithTask(api.CompleteTaskResponse(), task.seq)


def fail(state: State, request: api.FailTaskRequest, caller: Caller) -> Reading[WithTask]:
    task = yield from _find(state, request, caller)
    _require_open(state, task, request.attempt_token)
    if not request.attempt_token and _earlier_dispatches(task):
        raise _ambiguous(task)
    message = request.error_message or "The agent reported failure"
    failure = Failure(code=FAILURE_CODE_EXECUTOR_FAILED, message=message)
    report = AttemptResult(result=_result(state, task, request.payload), failure=failure)
    _end_attempt(state, task, report)
    return WithTask(api.FailTaskResponse(), task.seq)


def progress(state: State, request: api.ReportProgressRequest, caller: Caller) -> Reading[WithTask]:
    task = yield from _find(state, request, caller)
    _require_open(state, task, request.attempt_token)
    reports.record_progress(state, task, request.progress)
    return WithTask(api.ReportProgressResponse(), task.seq)
