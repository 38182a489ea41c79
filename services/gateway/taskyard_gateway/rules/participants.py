"""ParticipantService."""

from google.protobuf.struct_pb2 import Struct

from taskyard._support.limits import KIB, MAX_NOTE_BYTES, MAX_RESULT_BYTES
from taskyard.errors import invalid, quoted
from taskyard.redaction import guesser, start_of
from taskyard.v1 import participant_service_pb2 as api
from taskyard.v1.task_pb2 import TaskSpec
from taskyard.webhooks import check_url
from taskyard_gateway.access.grants import ADMIN, READ, REPORT, WRITE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields
from taskyard_gateway.validation.node_messages import sanitise_progress
from taskyard_gateway.validation.specs import check_executor, check_spec

# Some of a body's fields are stored twice: in Result.data and in fields of their own.
MAX_BODY_BYTES = MAX_RESULT_BYTES // 2 - KIB
_MAX_CAPABILITY_BYTES = 16 * KIB
_MAX_VOTE_BYTES = 256 * KIB


def _settings(request: api.CreateParticipantRequest | api.UpdateParticipantRequest, _: Admission) -> None:
    settings = request.settings
    fields.slug("The participant's id", request.id)
    for field in ("name", "model", "provider"):
        fields.line(field, getattr(settings, field))
    if settings.executor:
        check_executor("executor", settings.executor)
    _json("capabilities", settings.capabilities, _MAX_CAPABILITY_BYTES)
    if settings.HasField("max_domain_level"):
        fields.between("max_domain_level", settings.max_domain_level, 1, max(api.DomainLevel.values()))
    fields.between("reason_min_length", settings.reason_min_length, 0, 10_000)
    if request.webhook_url:
        request.webhook_url = check_url(request.webhook_url)


def _json(field: str, value: Struct, max_bytes: int) -> None:
    if (size := value.ByteSize()) > max_bytes:
        raise invalid(f"{field} is {size:,} bytes and the limit is {max_bytes:,}: send less")
    fields.json_value(field, value)


def _template(spec: TaskSpec, admission: Admission, **decided: str) -> None:
    """Fill in what the call decides. The text comes from a tracker, so it passes the prompt guard."""
    for field, value in decided.items():
        if getattr(spec, field) not in ("", value):
            raise invalid(f"This call sets spec.{field} itself: leave it out")
        setattr(spec, field, value)
    if spec.idempotency_key:
        raise invalid("This call makes each task once by itself: leave spec.idempotency_key out")
    spec.automatic = True
    check_spec(spec, admission.project)


def _work_item(request: api.AssignWorkItemRequest, admission: Admission) -> None:
    fields.name("participant_id", request.participant_id)
    fields.name("work_item_id", request.work_item_id)
    _template(
        request.spec,
        admission,
        participant_id=request.participant_id,
        task_type="issue_assigned",
        reference_type="work_item",
        reference_id=request.work_item_id,
    )


def _vote(request: api.OpenVoteRequest, admission: Admission) -> None:
    fields.name("proposal_id", request.proposal_id)
    if request.spec.ByteSize() > _MAX_VOTE_BYTES:
        raise invalid("Each participant gets a copy of a vote's task, so it may be 256 KiB: shorten it")
    if named := request.spec.participant_id:
        raise invalid(f"A vote goes to every active participant, not only to {quoted(named)}: leave it out")
    request.spec.participant_id = "each"  # The scheduler names them.
    _template(
        request.spec,
        admission,
        task_type="vote_requested",
        reference_type="proposal",
        reference_id=request.proposal_id,
    )


def _assignee(request: api.AssignParticipantRequest, _: Admission) -> None:
    fields.name("participant_id", request.participant_id)


def _completion(request: api.CompleteTaskRequest, _: Admission) -> None:
    # It is refused, not truncated, since the agent can send it again.
    _json("The result", request.result, MAX_BODY_BYTES)


def _failure(request: api.FailTaskRequest, _: Admission) -> None:
    request.error_message = guesser.text(start_of(request.error_message, MAX_NOTE_BYTES))[:MAX_NOTE_BYTES]
    _json("The payload", request.payload, MAX_BODY_BYTES)


def _progress(request: api.ReportProgressRequest, _: Admission) -> None:
    request.progress.step = guesser.text(start_of(request.progress.step, MAX_NOTE_BYTES))
    sanitise_progress(request.progress)


RULES = [
    rule(api.CreateParticipantRequest, ADMIN, via=Via.LEADER, check=_settings),
    rule(api.UpdateParticipantRequest, ADMIN, via=Via.LEADER, check=_settings),
    rule(api.DeleteParticipantRequest, ADMIN, via=Via.LEADER),
    rule(api.ListParticipantsRequest, READ, via=Via.LEADER),
    rule(api.AssignWorkItemRequest, WRITE, via=Via.LEADER, check=_work_item),
    rule(api.OpenVoteRequest, WRITE, via=Via.LEADER, check=_vote),
    rule(api.AssignParticipantRequest, WRITE, via=Via.LEADER, check=_assignee),
    # The scheduler also checks that the caller is the task's participant or a system admin.
    rule(api.CompleteTaskRequest, REPORT, via=Via.LEADER, check=_completion),
    rule(api.FailTaskRequest, REPORT, via=Via.LEADER, check=_failure),
    rule(api.ReportProgressRequest, REPORT, via=Via.LEADER, check=_progress),
]
