"""Register AI participants, and give them work items and votes."""

from functools import partial

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1 import participant_service_pb2 as api
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import formatting
from taskyard_cli.output.printing import note, show, table
from taskyard_cli.parsing import values
from taskyard_cli.parsing.flags import (
    Bounded,
    Group,
    WrongUsage,
    argument,
    flag_group,
    list_by_default,
    option,
    parsed,
    switch,
    task_id_argument,
)
from taskyard_cli.parsing.task_flags import parse_object, prompt_argument, set_prompt, with_task_flags
from taskyard_cli.tasks.submission import resolve_local_references

group = Group("participant", help=__doc__)

id_argument = argument("id", "PARTICIPANT", "Its id: lower-case letters, digits and dashes.")
url_option = option("--url", "URL", "POST its tasks to this outside agent.", default="")


def _settings(
    executor: str | None,
    name: str | None,
    model: str | None,
    provider: str | None,
    capabilities: str | None,
    level: str | None,
    can_veto: bool | None,
    reason_min_length: int | None,
    active: bool | None,
) -> api.ParticipantSettings:
    return api.ParticipantSettings(
        executor=executor,
        name=name,
        model=model,
        provider=provider,
        capabilities=parsed("--capabilities", parse_object, capabilities),
        max_domain_level=parsed("--level", partial(values.parse_enum, api.DomainLevel.DESCRIPTOR), level),
        can_veto_human_consensus=can_veto,
        reason_min_length=reason_min_length,
        is_active=active,
    )


with_settings = flag_group(
    "settings",
    _settings,
    option("--executor", "NAME", "The fleet's executor that runs its tasks."),
    option("--name", "NAME", "A name for people."),
    option("--model", "NAME", "Its model, for the record."),
    option("--provider", "NAME", "The model's provider, for the record."),
    option("--capabilities", "JSON|@FILE", "What it can do: a JSON object."),
    option("--level", "KIND", "observer, advisor, voter (at first), vetoer or autonomous."),
    switch("--can-veto/--no-can-veto", "Let it veto, from the level vetoer up."),
    option("--reason-min-length", "N", "The shortest reason for a vote.", type=Bounded(0)),
    switch("--active/--inactive", "Whether it takes tasks."),
)


@list_by_default(group)
@with_client
async def list_participants(client: AsyncClient) -> None:
    """List the project's participants."""
    found = [each async for each in client.pages(api.ListParticipantsRequest(), "participants")]
    show(api.ListParticipantsResponse(participants=found), lambda: _describe(found))


@group.command()
@id_argument
@url_option
@with_settings
@with_client
async def create(client: AsyncClient, id: str, settings: api.ParticipantSettings, url: str) -> None:
    """Register a participant. With --url, print its signing secret, once."""
    if not url and not settings.executor:
        raise WrongUsage("Say what serves it: --executor NAME, or --url URL for an outside agent")
    answer = await client.call(api.CreateParticipantRequest(id=id, settings=settings, webhook_url=url))
    show(answer, answer.webhook_secret or f"Created {id}.")
    if url:
        note(f"Next, its token for callbacks: taskyard token create --as {id} --permission report", "dim")


@group.command("set")
@id_argument
@url_option
@switch("--keep-url/--no-url", "Whether its webhook stays. By default another --executor ends it.")
@switch("--rotate-secret", "Print a new signing secret.")
@with_settings
@with_client
async def set_participant(
    client: AsyncClient,
    id: str,
    settings: api.ParticipantSettings,
    url: str,
    keep_url: bool | None,
    rotate_secret: bool,
) -> None:
    """Change the settings that are given. --inactive cancels its unfinished tasks."""
    if not (settings.ListFields() or url or rotate_secret) and keep_url is None:
        raise WrongUsage("Give a setting: see `taskyard participant set --help`")
    answer = await client.call(
        api.UpdateParticipantRequest(
            id=id, settings=settings, webhook_url=url, keep_webhook=keep_url, rotate_secret=rotate_secret
        )
    )
    show(answer, answer.webhook_secret or (lambda: _describe([answer.participant])))
    _note_cancelled(answer.cancelled)


@group.command()
@id_argument
@with_client
async def delete(client: AsyncClient, id: str) -> None:
    """Remove a participant, and cancel its unfinished tasks."""
    answer = await client.call(api.DeleteParticipantRequest(id=id))
    show(answer, f"Deleted {id}.")
    _note_cancelled(answer.cancelled)


def _note_cancelled(number: int) -> None:
    if number:
        note(f"Cancelled {formatting.count(number, 'unfinished task')}.", "dim")


async def _fill(client: AsyncClient, spec: TaskSpec, prompt: str | None) -> None:
    set_prompt(spec, prompt)
    await resolve_local_references(client, [spec])


@group.command()
@id_argument
@argument("work_item", "WORK_ITEM", "Its id in your tracker.")
@prompt_argument
@with_task_flags
@with_client
async def assign(client: AsyncClient, id: str, work_item: str, spec: TaskSpec, prompt: str | None) -> None:
    """Make a work item's task for a participant, once, and print its id."""
    await _fill(client, spec, prompt)
    task = (
        await client.call(api.AssignWorkItemRequest(participant_id=id, work_item_id=work_item, spec=spec))
    ).task
    show(task, task.task_id)
    if not task.created:
        note(f"{id} already had this work item, so its task is unchanged.", "dim")


@group.command()
@argument("proposal", "PROPOSAL", "Its id in your tracker.")
@prompt_argument
@with_task_flags
@with_client
async def vote(client: AsyncClient, proposal: str, spec: TaskSpec, prompt: str | None) -> None:
    """Ask each active participant for its vote, once."""
    await _fill(client, spec, prompt)
    answer = await client.call(api.OpenVoteRequest(proposal_id=proposal, spec=spec))
    rows = (
        [each.participant_id, each.task_id, "new" if each.created else "existed"] for each in answer.tasks
    )
    show(answer, lambda: table(["participant", "task", "state"], rows, "No participant is active."))


@group.command()
@id_argument
@task_id_argument
@with_client
async def give(client: AsyncClient, id: str, task_id: str) -> None:
    """Give a pending task to a participant."""
    task = (await client.call(api.AssignParticipantRequest(id=task_id, participant_id=id))).task
    show(task, f"Assigned {formatting.short(task.id)} to {id}.")


def _describe(participants: list[api.Participant]) -> None:
    table(["id", "name", "model", "served by", "level", "state"], map(_row, participants))


def _row(participant: api.Participant) -> list[str]:
    settings = participant.settings
    return [
        participant.id,
        settings.name,
        "/".join(filter(None, [settings.provider, settings.model])) or "-",
        "webhook" if participant.has_webhook else settings.executor,
        word(settings, "max_domain_level") + (", may veto" if settings.can_veto_human_consensus else ""),
        "active" if settings.is_active else "inactive",
    ]
