"""What being assigned to a participant means for a task: at its submission, and for a vote's result."""

import json

from taskyard._support.enums import word
from taskyard.errors import failed_precondition, invalid, not_found, quoted
from taskyard.v1 import participant_service_pb2 as api
from taskyard.v1.task_pb2 import BACKOFF_LINEAR, FAILURE_CODE_INVALID_OUTPUT, Failure, Result, TaskSpec
from taskyard.webhooks import EXECUTOR_KIND
from taskyard_common.internal.v1.webhooks_pb2 import StoredParticipant
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import COMPLETED, TaskRecord, wrong_status
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared.schemas import strict_object

PARTICIPANTS = Kind("participant", StoredParticipant)
VOTE = "vote_requested"

# Each type of task, and what it refers to unless the spec says otherwise.
_TASK_TYPES = {
    "issue_assigned": "work_item",
    "review_requested": "proposal",
    "comment_requested": "comment",
    VOTE: "proposal",
}
_REFERENCE_TYPES = ("work_item", "proposal", "comment")


def key_of(project: str, id: str) -> str:
    return f"{project}/{id}"


def of_project(state: State, project: str) -> dict[str, api.Participant]:
    every = (stored.participant for stored in state.documents(PARTICIPANTS).values())
    return {each.id: each for each in every if each.project == project}


def find(state: State, project: str, id: str) -> StoredParticipant:
    stored = state.documents(PARTICIPANTS).get(key_of(project, id))
    if stored is None:
        raise not_found(f"No participant {quoted(id)} in project {project}: see `taskyard participant list`")
    return stored


def find_active(state: State, project: str, id: str) -> api.Participant:
    participant = find(state, project, id).participant
    if not participant.settings.is_active:
        raise failed_precondition(
            f"Participant {id} is not active: run `taskyard participant set {id} --active`"
        )
    return participant


def prepare(state: State, project: Project, spec: TaskSpec) -> None:
    if spec.task_type:
        if spec.task_type not in _TASK_TYPES:
            raise invalid(f"There is no task type {quoted(spec.task_type)}: use {', '.join(_TASK_TYPES)}")
        if spec.reference_id and not spec.reference_type:
            spec.reference_type = _TASK_TYPES[spec.task_type]
    if spec.reference_type and spec.reference_type not in _REFERENCE_TYPES:
        known = ", ".join(_REFERENCE_TYPES)
        raise invalid(f"There is no reference type {quoted(spec.reference_type)}: use {known}")
    if spec.participant_id:
        _route(state, find_active(state, project.name, spec.participant_id), spec)
    elif spec.task_type == VOTE:
        raise invalid("A vote is cast by a participant: name one, or open the vote for all")


def _executor_of(state: State, participant: api.Participant) -> str:
    """Only an executor of the kind webhook would call its URL."""
    named = participant.settings.executor
    if not participant.has_webhook or named == EXECUTOR_KIND:
        return named
    serving = (node for node in state.nodes.values() if node.abilities.serves(participant.project))
    offers = (each for node in serving if named in node.accounts for each in node.stored.node.offer.executors)
    kind = next((each.kind for each in offers if each.name == named), "")
    return named if kind == EXECUTOR_KIND else EXECUTOR_KIND


def _route(state: State, participant: api.Participant, spec: TaskSpec) -> None:
    executor = _executor_of(state, participant)
    if spec.executor not in ("", executor):
        raise invalid(f"Participant {participant.id} runs on {quoted(executor)}: leave the executor out")
    if participant.has_webhook and (spec.verify or spec.output_schema or spec.fallback_executors):
        raise invalid(
            f"Participant {participant.id} is an outside agent, which Taskyard cannot check or replace: "
            "leave out verify, output_schema and fallback_executors"
        )
    spec.executor = executor
    if participant.has_webhook:
        spec.backoff = spec.backoff or BACKOFF_LINEAR
    elif spec.task_type == VOTE:
        spec.output_schema = _ballot(participant.settings)


def _choices(settings: api.ParticipantSettings) -> list[str]:
    if settings.max_domain_level < api.DOMAIN_LEVEL_VOTER:
        return ["abstain"]
    may_veto = settings.max_domain_level >= api.DOMAIN_LEVEL_VETOER and settings.can_veto_human_consensus
    return ["yes", "no", "abstain", *(["veto"] if may_veto else [])]


def _ballot(settings: api.ParticipantSettings) -> str:
    """The schema that tells a fleet's agent how to answer, and puts its answer in Result.data."""
    why = f"Why, in at least {max(settings.reason_min_length, 1)} characters"
    vote = {"type": "string", "enum": _choices(settings)}
    return json.dumps(strict_object(vote=vote, reason={"type": "string", "description": why}))


def check_vote(state: State, task: TaskRecord, result: Result) -> Failure | None:
    """By the participant's rights as they are now, which may be fewer than when the vote opened."""
    scheduling = task.scheduling.fields
    if scheduling.task_type != VOTE:
        return None
    stored = state.documents(PARTICIPANTS).get(key_of(task.project.name, scheduling.participant_id))
    if stored is None or not stored.participant.settings.is_active:
        return _refused(f"{scheduling.participant_id} is no longer an active participant, so it cannot vote")
    settings, answer = stored.participant.settings, result.data.struct_value.fields
    vote, reason = (answer[name].string_value if name in answer else "" for name in ("vote", "reason"))
    if vote not in _choices(settings):
        level = word(settings, "max_domain_level")
        right = "with" if settings.can_veto_human_consensus else "without"
        return _refused(
            f"{scheduling.participant_id} ({level}, {right} the veto right) cannot vote {quoted(vote)}: "
            f'set "vote" to {" or ".join(_choices(settings))}'
        )
    if (length := len(reason.strip())) < settings.reason_min_length:
        return _refused(
            f'The vote\'s "reason" has {length} characters: give at least {settings.reason_min_length}'
        )
    return None


def check_takes_work(state: State, task: TaskRecord) -> None:
    if id := task.scheduling.fields.participant_id:
        find_active(state, task.project.name, id)


def check_amend(state: State, task: TaskRecord) -> None:
    if task.status == COMPLETED and task.scheduling.fields.task_type == VOTE:
        raise wrong_status(task, "a vote that is cast cannot be amended")


def _refused(message: str) -> Failure:
    return Failure(code=FAILURE_CODE_INVALID_OUTPUT, message=message)
