"""Submit a task on a timetable."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard._support.protojson import to_json
from taskyard.attachments import upload_all
from taskyard.errors import quoted
from taskyard.v1 import schedule_service_pb2 as api
from taskyard.v1.schedule_service_pb2 import Overlap, Schedule, ScheduleRun
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.nodes import node_id
from taskyard_cli.output.formatting import count, short, when
from taskyard_cli.output.printing import fields, show, table, warn
from taskyard_cli.parsing.flags import Group, WrongUsage, argument, list_by_default, option, parsed, switch
from taskyard_cli.parsing.spec_changes import change_spec, unset_option
from taskyard_cli.parsing.task_flags import prompt_argument, set_prompt, with_task_flags
from taskyard_cli.parsing.values import parse_enum
from taskyard_cli.tasks.submission import require_executor, warn_if_unschedulable

group = Group("schedule", help=__doc__)

name_argument = argument("schedule_name", "NAME", "The schedule's name.")
cron_option = partial(option, "--cron", "LINE", "Five fields in quotes, such as '0 3 * * mon-fri'.")
zone_option = option("--time-zone --tz", "ZONE", "Such as Europe/Berlin; UTC at first.")
overlap_option = option(
    "--overlap", "POLICY", "If the last task is unfinished: skip (at first), allow, queue or replace."
)
parse_overlap = partial(parsed, "--overlap", partial(parse_enum, Overlap.DESCRIPTOR))

_REMOTE_SECONDS = 10
_DATE = "%Y-%m-%d %H:%M"


@list_by_default(group)
@with_client
async def list_schedules(client: AsyncClient) -> None:
    """List the project's schedules."""
    found = [schedule async for schedule in client.schedules()]
    headings = ["name", "cron", "zone", "next (local)", "last run"]
    empty = "No schedules. Make one with `taskyard schedule create`."
    show(api.ListSchedulesResponse(schedules=found), lambda: table(headings, map(_row, found), empty))
    for schedule in found:
        _warn(schedule)


@group.command()
@name_argument
@with_client
async def get(client: AsyncClient, schedule_name: str) -> None:
    """Show a schedule's settings and its latest runs, skipped ones included."""
    schedule = await client.schedule(schedule_name)
    show(schedule, lambda: _describe(schedule))
    _warn(schedule)


@group.command()
@name_argument
@cron_option(required=True)
@prompt_argument
@zone_option
@overlap_option
@with_task_flags
@with_client
async def create(
    client: AsyncClient,
    schedule_name: str,
    cron: str,
    spec: TaskSpec,
    prompt: str | None,
    time_zone: str | None,
    overlap: str | None,
) -> None:
    """Make a schedule.

    A local repository is not pinned: each task starts from it as it is then.
    """
    policy = parse_overlap(overlap)
    set_prompt(spec, prompt)
    await require_executor(client, spec)
    await _resolve(client, spec)
    wanted = Schedule(name=schedule_name, cron=cron, time_zone=time_zone or "", overlap=policy, spec=spec)
    await _saved("Created", await client.create_schedule(wanted), check_ref=True)


@group.command("set")
@name_argument
@cron_option()
@prompt_argument
@zone_option
@overlap_option
@unset_option
@with_task_flags
@with_client
async def set_schedule(
    client: AsyncClient,
    schedule_name: str,
    cron: str | None,
    spec: TaskSpec,
    prompt: str | None,
    time_zone: str | None,
    overlap: str | None,
    unset: tuple[str, ...],
) -> None:
    """Change the settings that are given, and keep the rest.

    A repeatable flag replaces its whole list, but --label adds.
    """
    policy = parse_overlap(overlap)
    if prompt is not None:
        set_prompt(spec, prompt)
    await _resolve(client, spec)
    old, new = await client.schedule(schedule_name), TaskSpec()
    new.CopyFrom(old.spec)
    change_spec(new, spec, unset)
    if new == old.spec and not (spec.ListFields() or unset) and (cron, time_zone, policy) == (None,) * 3:
        raise WrongUsage("Give a setting: see `taskyard schedule set --help`")
    changed = None if new == old.spec else new
    schedule = await client.update_schedule(
        schedule_name, cron=cron, time_zone=time_zone, overlap=policy, spec=changed, version=old.version
    )
    await _saved("Changed", schedule, check_ref=bool(spec.repo or spec.ref))


@group.command()
@name_argument
@switch("--force", "Also if it would skip a time, because its last task is unfinished.")
@with_client
async def run(client: AsyncClient, schedule_name: str, force: bool) -> None:
    """Submit a schedule's task now, and print its id. Its times stay as they are."""
    task = await client.run_schedule(schedule_name, force)
    show(task, task.id)
    await warn_if_unschedulable(client, [task])


@group.command()
@name_argument
@with_client
async def pause(client: AsyncClient, schedule_name: str) -> None:
    """Skip a schedule's times until it is resumed."""
    show(await client.pause_schedule(schedule_name), f"Paused {schedule_name}.")


@group.command()
@name_argument
@with_client
async def resume(client: AsyncClient, schedule_name: str) -> None:
    """Resume a paused schedule."""
    schedule = await client.pause_schedule(schedule_name, paused=False)
    show(schedule, f"Resumed {schedule_name}. {_next(schedule)}")


@group.command()
@name_argument
@with_client
async def delete(client: AsyncClient, schedule_name: str) -> None:
    """Delete a schedule. Its tasks stay."""
    await client.delete_schedule(schedule_name)
    show(api.DeleteScheduleResponse(), f"Deleted {schedule_name}.")


async def _resolve(client: AsyncClient, spec: TaskSpec) -> None:
    """Spell out what means something only here. The commit is not pinned."""
    if spec.uncommitted:
        raise WrongUsage("A schedule starts from commits: leave out --uncommitted")
    await upload_all(client, spec.attachments)
    spec.node = await node_id(client, spec.node)
    if spec.repo and (local := Path(spec.repo).expanduser()).is_dir():
        from taskyard.checkout import Checkout

        checkout = await Checkout.around(local.resolve())
        spec.repo, (_, spec.source.remote) = str(checkout.top), await checkout.origin()
    if spec.repo:
        from taskyard._git.command import Git
        from taskyard._git.context import read_submitter

        where = Path(spec.repo) if Path(spec.repo).is_dir() else Path.cwd()
        spec.git.MergeFrom(await read_submitter(Git.as_user(where)))


async def _saved(verb: str, schedule: Schedule, check_ref: bool) -> None:
    show(schedule, f"{verb} {schedule.name}. {_next(schedule)}")
    _warn(schedule)
    repo, ref = schedule.spec.repo, schedule.spec.ref
    is_told = any(quoted(ref) in each for each in schedule.warnings)
    if check_ref and ref and not is_told and await _lacks(repo, ref):
        warn(f"{schedule.name}: {repo} has no ref {quoted(ref)}, so its tasks fail until it does")


async def _lacks(repo: str, ref: str) -> bool:
    """False also if this machine cannot tell, since only the nodes need to reach the repository."""
    from taskyard._git.command import Git, GitError

    if Path(repo).is_dir():
        return not await Git.as_user(Path(repo)).resolve(ref)
    if re.fullmatch("[0-9a-f]{7,64}", ref):
        return False
    git = replace(Git.as_user(Path.cwd()), timeout=_REMOTE_SECONDS).with_env(GIT_TERMINAL_PROMPT="0")
    try:
        return not await git.text("ls-remote", "--", repo, ref)
    except GitError:
        return False


def _warn(schedule: Schedule) -> None:
    for warning in schedule.warnings:
        warn(f"{schedule.name}: {warning}")


def _next(schedule: Schedule) -> str:
    return (
        "It is paused."
        if schedule.paused
        else f"It runs next at {when(schedule.next_run_at, f'{_DATE} %Z')}."
    )


def _outcome(run: ScheduleRun) -> str:
    if run.task_id:
        return f"{short(run.task_id)} {word(run, 'phase') if run.phase else ''}".rstrip()
    return f"skipped {count(run.times_skipped, 'time')}"


def _row(schedule: Schedule) -> list[str]:
    upcoming = "paused" if schedule.paused else when(schedule.next_run_at, _DATE)
    last = _outcome(schedule.runs[0]) if schedule.runs else short(schedule.last_task_id)
    return [schedule.name, schedule.cron, schedule.time_zone or "UTC", upcoming, last]


def _describe(schedule: Schedule) -> None:
    settings = json.loads(to_json(schedule.spec))
    task = (
        (
            field.name.replace("_", " ").capitalize(),
            value if isinstance(value, str) else json.dumps(settings[field.name]),
        )
        for field, value in schedule.spec.ListFields()
    )
    runs = (
        ": ".join(filter(None, [f"{when(run.time, _DATE)}  {_outcome(run)}", run.skip_reason]))
        + f", run by {run.actor}" * bool(run.actor)
        for run in schedule.runs
    )
    fields(
        [
            ("Schedule", schedule.name),
            ("Cron", f"{schedule.cron} in {schedule.time_zone or 'UTC'}"),
            ("Next", "paused" if schedule.paused else when(schedule.next_run_at, f"{_DATE} %Z")),
            ("Overlap", word(schedule, "overlap") if schedule.overlap else "skip"),
            *task,
            ("Runs", "\n".join(runs)),
        ]
    )
