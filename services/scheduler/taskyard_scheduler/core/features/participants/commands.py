"""Registering participants, and giving them work."""

from taskyard.errors import Code, TaskyardError, failed_precondition, invalid, quoted
from taskyard.v1 import participant_service_pb2 as api
from taskyard.v1.access_service_pb2 import PRINCIPAL_KIND_BOT, ROLE_MEMBER
from taskyard.v1.event_pb2 import EVENT_TYPE_ASSIGNED, Event
from taskyard.v1.task_pb2 import TaskSpec
from taskyard.v1.webhook_service_pb2 import WebhookTarget
from taskyard.webhooks import EXECUTOR_KIND, host_of
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.webhooks_pb2 import StoredParticipant
from taskyard_scheduler.core.features.access import principals
from taskyard_scheduler.core.features.access.principals import new_signing_secret
from taskyard_scheduler.core.features.participants import rules
from taskyard_scheduler.core.features.participants.rules import PARTICIPANTS, VOTE, key_of
from taskyard_scheduler.core.model.record import FINISHED, PENDING, status_name
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared import audit, reads, sealing
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.paging import page
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import intake, lifecycle, readiness, spec_edits, versions

_MOST_IN_PROJECT = 100
_UNSERVED = "Nothing serves the participant: give it an executor or a webhook URL"


def _save(
    state: State,
    stored: StoredParticipant,
    request: api.CreateParticipantRequest | api.UpdateParticipantRequest,
    caller: Caller,
    action: str,
) -> None:
    stored.participant.has_webhook, settings = sealing.has_target(stored), stored.participant.settings
    settings.name, settings.executor = settings.name or request.id, settings.executor or EXECUTOR_KIND
    key = key_of(request.project, request.id)
    state.save(PARTICIPANTS, key, stored)
    detail = type(request)()
    detail.MergeFromString(request.SerializeToString())
    detail.project = detail.id = ""
    detail.webhook_url = request.webhook_url and host_of(request.webhook_url)
    detail.settings.ClearField("capabilities")
    audit.record(state, caller, action, key, detail, [request.project])


def create(
    state: State, request: api.CreateParticipantRequest, caller: Caller
) -> api.CreateParticipantResponse:
    project, others = state.project(request.project), rules.of_project(state, request.project)
    if request.id in others:
        raise TaskyardError(Code.ALREADY_EXISTS, f"Participant {request.id} exists: choose another id")
    if len(others) >= _MOST_IN_PROJECT:
        raise invalid(f"A project has at most {_MOST_IN_PROJECT} participants: delete one")
    if not request.webhook_url and not request.settings.executor:
        raise invalid(_UNSERVED)
    bot = principals.find_or_draft(state, project.stored.workspace, request.id, PRINCIPAL_KIND_BOT)

    settings = api.ParticipantSettings(max_domain_level=api.DOMAIN_LEVEL_VOTER, is_active=True)
    settings.MergeFrom(request.settings)
    stored = StoredParticipant(
        participant=api.Participant(id=request.id, project=project.name, settings=settings)
    )
    secret = new_signing_secret(state) if request.webhook_url else ""
    if secret:
        sealing.set_target(state, stored, WebhookTarget(url=request.webhook_url, secret=secret))
    if project.name not in bot.roles:
        bot.roles[project.name] = ROLE_MEMBER
        principals.save(state, bot)
    _save(state, stored, request, caller, "participant.create")
    return api.CreateParticipantResponse(participant=stored.participant, webhook_secret=secret)


def update(
    state: State, request: api.UpdateParticipantRequest, caller: Caller
) -> api.UpdateParticipantResponse:
    stored, changes = rules.find(state, request.project, request.id), request.settings
    had_webhook, settings = sealing.has_target(stored), stored.participant.settings
    moves = bool(changes.executor) and changes.executor != settings.executor
    keeps = request.keep_webhook if request.HasField("keep_webhook") else not moves
    has_webhook = bool(request.webhook_url) or (had_webhook and keeps)
    executor = changes.executor if changes.HasField("executor") else settings.executor
    if not has_webhook and (not executor or (had_webhook and executor == EXECUTOR_KIND and not moves)):
        raise invalid(_UNSERVED)
    if request.rotate_secret and not has_webhook:
        raise invalid(f"Participant {request.id} has no webhook, and so no secret: give it a URL")

    secret = new_signing_secret(state) if request.rotate_secret or (has_webhook and not had_webhook) else ""
    if not has_webhook:
        stored.ClearField("target")
        stored.ClearField("sealed")
    elif request.webhook_url or secret:
        target = sealing.target_to_edit(state, stored, request.webhook_url, request.rotate_secret)
        target.url, target.secret = request.webhook_url or target.url, secret or target.secret
        sealing.set_target(state, stored, target)
    if changes.HasField("capabilities"):
        settings.ClearField("capabilities")
    settings.MergeFrom(changes)
    _save(state, stored, request, caller, "participant.update")
    response = api.UpdateParticipantResponse(participant=stored.participant, webhook_secret=secret)
    if changes.HasField("is_active") and not changes.is_active:
        response.cancelled = _cancel_tasks(state, request.project, request.id, caller, "deactivated")
    return response


def _cancel_tasks(state: State, project: str, id: str, caller: Caller, how: str) -> int:
    own = [
        task
        for task in state.tasks.values()
        if task.scheduling.for_participant
        and (task.project.name, task.scheduling.fields.participant_id) == (project, id)
        and task.status not in FINISHED
    ]
    lifecycle.cancel_all(state, own, caller.actor, f"its participant {id} was {how}")
    return len(own)


def delete(
    state: State, request: api.DeleteParticipantRequest, caller: Caller
) -> api.DeleteParticipantResponse:
    project, key = state.project(request.project), key_of(request.project, request.id)
    rules.find(state, project.name, request.id)
    state.delete(PARTICIPANTS, key)
    bot = principals.find(state, project.stored.workspace, request.id)
    if bot is not None and bot.kind == PRINCIPAL_KIND_BOT and bot.roles.get(project.name) == ROLE_MEMBER:
        principals.take_role(state, bot, project.name)
    audit.record(state, caller, "participant.delete", key, projects=[project.name])
    return api.DeleteParticipantResponse(
        cancelled=_cancel_tasks(state, project.name, request.id, caller, "deleted")
    )


def list_participants(
    state: State, request: api.ListParticipantsRequest, caller: Caller
) -> api.ListParticipantsResponse:
    found, token = page(rules.of_project(state, request.project), request)
    return api.ListParticipantsResponse(participants=found, next_page_token=token)


def _submit_once(
    state: State, project: str, template: TaskSpec, ids: list[str], caller: Caller
) -> Reading[list[api.ParticipantTask]]:
    specs = [TaskSpec.FromString(template.SerializeToString()) for _ in ids]
    for spec, id in zip(specs, ids, strict=True):
        spec.participant_id = id
        spec.idempotency_key = f"{spec.task_type}:{id}:{spec.reference_id}"
        # On a copy, so that a template that suits only some of them is refused before any task is made.
        rules.prepare(state, state.project(project), TaskSpec.FromString(spec.SerializeToString()))
    made, refusals = yield from intake.submit(state, state.project(project), specs, caller.actor, True)
    for refusal in refusals.values():
        if refusal.code is not Code.ALREADY_EXISTS:
            raise refusal  # It is the template's fault, so no task was made.
    return [
        api.ParticipantTask(
            participant_id=id,
            task_id=made[index] or refusals[index].metadata["task_id"],
            created=index not in refusals,
        )
        for index, id in enumerate(ids)
    ]


def assign_work_item(
    state: State, request: api.AssignWorkItemRequest, caller: Caller
) -> Reading[api.AssignWorkItemResponse]:
    (task,) = yield from _submit_once(state, request.project, request.spec, [request.participant_id], caller)
    return api.AssignWorkItemResponse(task=task)


def open_vote(state: State, request: api.OpenVoteRequest, caller: Caller) -> Reading[api.OpenVoteResponse]:
    every = rules.of_project(state, request.project)
    active = sorted(id for id, each in every.items() if each.settings.is_active)
    tasks = yield from _submit_once(state, request.project, request.spec, active, caller)
    return api.OpenVoteResponse(tasks=tasks)


def assign(state: State, request: api.AssignParticipantRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    task = yield from reads.find_task(state, request.project, request.id)
    if task.noted.HasField("step"):
        raise failed_precondition(
            f"Task {task.short_id} belongs to a pipeline or a merge queue, which chooses its executor: "
            "submit a task of its own to the participant"
        )
    spec = (yield from spec_edits.load_specs([task]))[0]
    if spec.participant_id != request.participant_id:
        if task.status != PENDING:
            status = status_name(task.status)
            raise failed_precondition(
                f"Task {task.short_id} is {status}: only a pending task can be assigned"
            )
        if spec.task_type == VOTE:
            raise failed_precondition(
                f"Task {task.short_id} is the vote of {spec.participant_id}: nobody else can cast it"
            )
        spec.participant_id, spec.executor = request.participant_id, ""
        del spec.fallback_executors[:]
        rules.prepare(state, task.project, spec)
        task.executor = spec.executor
        versions.record_change(task, caller, f"assigned it to the participant {quoted(spec.participant_id)}")
        # An approval covers who does the work, as it does the words.
        if not caller.may_approve:
            readiness.ask_again(state, task)
        spec_edits.replace_spec(state, task, spec)
        move(state, task, EVENT_TYPE_ASSIGNED, Event(actor=caller.actor, message=request.participant_id))
    return WithTask(api.AssignParticipantResponse(), task.seq)
