"""TaskService."""

from collections.abc import Sequence

from taskyard import guard
from taskyard._support.enums import UNFINISHED, enum_word
from taskyard._support.limits import (
    MAX_AMENDMENT_BYTES,
    MAX_ANSWER_BYTES,
    MAX_BULK_TASKS,
)
from taskyard.errors import denied, invalid
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import TASK_STATUS_CANCELLED, TASK_STATUS_FAILED, TASK_STATUS_PENDING, TaskStatus
from taskyard_gateway.access.grants import APPROVE, READ, WRITE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import controls, fields
from taskyard_gateway.validation.batches import check_batch_size
from taskyard_gateway.validation.specs import check_batch, check_labels, check_spec

_Many = api.CancelTasksRequest | api.ApproveTasksRequest | api.RejectTasksRequest | api.RetryTasksRequest
# The answer repeats the ids that it refuses.
_LONGEST_ID = 40


def _submit(request: api.SubmitTaskRequest, admission: Admission) -> None:
    check_spec(request.spec, admission.project)


def _batch(request: api.SubmitTasksRequest, admission: Admission) -> None:
    check_batch(request.specs, admission.project)


def _submission(request: api.StreamSubmissionsRequest, admission: Admission) -> None:
    """Independent specs are checked by the stream's handler, which can refuse them singly."""
    fields.names("request_id", [request.request_id], 1, 64)
    if request.independent:
        check_batch_size(request.specs)
    else:
        check_batch(request.specs, admission.project)


def _filter(request: api.ListTasksRequest | api.ExportTasksRequest | _Many, admission: Admission) -> None:
    wanted = request.filter
    check_labels("filter.labels", wanted.labels)
    fields.line("filter.created_by", wanted.created_by)
    if wanted.mine:
        if wanted.created_by not in ("", actor := admission.grant.caller.actor):
            raise invalid("The filter asks for your own tasks and for another's: choose one")
        wanted.created_by = actor
    for field in ("executor", "node", "participant", "search"):
        fields.line(f"filter.{field}", getattr(wanted, field))
    for status in wanted.statuses:
        fields.between("filter.statuses", status, 1, max(TaskStatus.values()))
    fields.phases("filter.phases", wanted.phases)


def _reason(
    request: api.CancelTaskRequest | api.ApproveTaskRequest | api.RejectTaskRequest, _: Admission
) -> None:
    fields.text("reason", request.reason)


def _choice(request: _Many, admission: Admission, fitting: Sequence[TaskStatus.ValueType]) -> None:
    """Narrows a filter to the statuses that the call can act on."""
    fields.names("ids", request.ids, MAX_BULK_TASKS, _LONGEST_ID)
    fields.line("page_token", request.page_token)
    if not request.HasField("filter"):
        if request.page_token:
            raise invalid("A page_token goes with a filter: leave it out")
        return
    wanted = request.filter
    if request.ids:
        raise invalid("The request has both ids and a filter: keep one")
    if not wanted.ListFields():
        raise invalid("The filter is empty: to act on all tasks, name their statuses")
    _filter(request, admission)
    if not (statuses := [each for each in fitting if not wanted.statuses or each in wanted.statuses]):
        names = " or ".join(enum_word(TaskStatus.DESCRIPTOR, each) for each in fitting)
        raise invalid(f"This acts only on tasks that are {names}: give another status")
    wanted.statuses[:] = statuses


def _cancel_many(request: api.CancelTasksRequest, admission: Admission) -> None:
    fields.text("reason", request.reason)
    _choice(request, admission, UNFINISHED)


def _decide_many(request: api.ApproveTasksRequest | api.RejectTasksRequest, admission: Admission) -> None:
    fields.text("reason", request.reason)
    _choice(request, admission, [TASK_STATUS_PENDING])
    if request.HasField("filter"):
        request.filter.awaiting_approval = True


def _approve_many(request: api.ApproveTasksRequest, admission: Admission) -> None:
    _decide_many(request, admission)
    if len(request.versions) not in (0, len(request.ids)):
        raise invalid("versions does not have as many entries as ids: give one for each, or none")


def _retry(request: api.RetryTasksRequest, admission: Admission) -> None:
    _choice(request, admission, [TASK_STATUS_FAILED, TASK_STATUS_CANCELLED])
    fields.budget("budget", request.budget)


def check_amendment(text: str, admission: Admission) -> None:
    if not text.strip():
        raise invalid("The amendment is empty: say what to change")
    fields.text("The amendment", text, MAX_AMENDMENT_BYTES)
    _guard("The amendment", text, admission)


def _guard(what: str, text: str, admission: Admission) -> None:
    guarded = admission.project.settings.guard_all and not admission.grant.caller.may_approve
    if guarded and (reason := guard.inspect(text)):
        raise denied(f"{what} needs someone who may approve. {reason}")


def _answer(request: api.AnswerTaskRequest, admission: Admission) -> None:
    if not request.text.strip():
        raise invalid("The answer is empty: give a text, or a choice's number")
    fields.text("The answer", request.text, MAX_ANSWER_BYTES)
    fields.line("question_id", request.question_id)
    _guard("The answer", request.text, admission)


def _amend(request: api.AmendTaskRequest, admission: Admission) -> None:
    check_amendment(request.text, admission)
    controls.check_attachments("attachments", request.attachments)


def _pick(request: api.PickCandidateRequest, admission: Admission) -> None:
    fields.line("candidate", request.candidate)


def _assign(request: api.AssignTaskRequest, admission: Admission) -> None:
    fields.line("node", request.node)


RULES = [
    rule(api.SubmitTaskRequest, WRITE, via=Via.LEADER, check=_submit),
    rule(api.SubmitTasksRequest, WRITE, via=Via.LEADER, check=_batch),
    rule(api.StreamSubmissionsRequest, WRITE, via=Via.LEADER, check=_submission),
    rule(api.GetTaskRequest, READ, via=Via.STORE),
    rule(api.WaitTaskRequest, READ, via=Via.STORE),
    rule(api.WatchTaskRequest, READ, via=Via.STORE),
    rule(api.ListTasksRequest, READ, via=Via.STORE, check=_filter),
    rule(api.ExportTasksRequest, READ, via=Via.STORE, check=_filter),
    rule(api.ExplainTaskRequest, READ, via=Via.LEADER),
    rule(api.ListEventsRequest, READ, via=Via.STORE),
    rule(api.WatchEventsRequest, READ, via=Via.STORE),
    rule(api.ReadLogsRequest, READ, via=Via.STORE),
    rule(api.CancelTaskRequest, WRITE, via=Via.LEADER, check=_reason),
    rule(api.ApproveTaskRequest, APPROVE, via=Via.LEADER, check=_reason),
    rule(api.RejectTaskRequest, APPROVE, via=Via.LEADER, check=_reason),
    rule(api.CancelTasksRequest, WRITE, via=Via.LEADER, check=_cancel_many),
    rule(api.ApproveTasksRequest, APPROVE, via=Via.LEADER, check=_approve_many),
    rule(api.RejectTasksRequest, APPROVE, via=Via.LEADER, check=_decide_many),
    rule(api.RetryTasksRequest, WRITE, via=Via.LEADER, check=_retry),
    rule(api.AmendTaskRequest, WRITE, via=Via.LEADER, check=_amend),
    rule(api.AnswerTaskRequest, WRITE, via=Via.LEADER, check=_answer),
    rule(api.AssignTaskRequest, WRITE, via=Via.LEADER, check=_assign),
    rule(api.CompareCandidatesRequest, READ, via=Via.STORE),
    rule(api.PickCandidateRequest, WRITE, via=Via.LEADER, check=_pick),
]
