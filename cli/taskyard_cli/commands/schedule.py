"""Submit a task on a timetable."""

from functools import partial
from pathlib import Path

from taskyard import AsyncClient
from taskyard.attachments import upload_all
from taskyard.v1.schedule_service_pb2 import DeleteScheduleResponse, ListSchedulesResponse, Overlap, Schedule
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.nodes import node_id
from taskyard_cli.output.formatting import short, when
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.flags import Group, WrongUsage, argument, list_by_default, option, parsed
from taskyard_cli.parsing.task_flags import prompt_argument, set_prompt, with_task_flags
from taskyard_cli.parsing.values import parse_enum
from taskyard_cli.tasks.submission import require_executor

group = Group("schedule", help=__doc__)

name_argument = argument("name", "NAME", "The schedule's name.")


@list_by_default(group)
@with_client
async def list_schedules(client: AsyncClient) -> None:
    """List the project's schedules."""
    found = [schedule async for schedule in client.schedules()]
    headings = ["name", "cron", "zone", "next (local)", "last task"]
    empty = "No schedules. Make one with `taskyard schedule create`."
    show(ListSchedulesResponse(schedules=found), lambda: table(headings, map(_row, found), empty))


@group.command()
@argument("schedule_name", "NAME", "The schedule's name.")
@option("--cron", "LINE", "Five fields in quotes, such as '0 3 * * mon-fri'.", required=True)
@prompt_argument
@option("--time-zone --tz", "ZONE", "Such as Europe/Berlin; UTC if absent.", default="")
@option("--overlap", "POLICY", "If the last task is unfinished: skip (default), allow, queue or replace.")
@with_task_flags
@with_client
async def create(
    client: AsyncClient,
    schedule_name: str,
    cron: str,
    spec: TaskSpec,
    prompt: str | None,
    time_zone: str,
    overlap: str | None,
) -> None:
    """Make a schedule.

    A local repository is not pinned: each task starts from it as it is then.
    """
    policy = parsed("--overlap", partial(parse_enum, Overlap.DESCRIPTOR), overlap)
    set_prompt(spec, prompt)
    if spec.uncommitted:
        raise WrongUsage("A schedule starts from commits: leave out --uncommitted")
    await upload_all(client, spec.attachments)
    await require_executor(client, spec)
    spec.node = await node_id(client, spec.node)
    # The commit is not pinned: each task starts from the repository as it is then.
    if spec.repo and (local := Path(spec.repo).expanduser()).is_dir():
        from taskyard.checkout import Checkout

        checkout = await Checkout.around(local.resolve())
        spec.repo, (_, spec.source.remote) = str(checkout.top), await checkout.origin()
    if spec.repo:
        from taskyard._git.command import Git
        from taskyard._git.context import read_submitter

        where = Path(spec.repo) if Path(spec.repo).is_dir() else Path.cwd()
        spec.git.MergeFrom(await read_submitter(Git.as_user(where)))
    wanted = Schedule(name=schedule_name, cron=cron, time_zone=time_zone, overlap=policy, spec=spec)
    schedule = await client.create_schedule(wanted)
    show(schedule, f"Created {schedule.name}. {_next(schedule)}")


@group.command()
@name_argument
@with_client
async def pause(client: AsyncClient, name: str) -> None:
    """Skip a schedule's times until it is resumed."""
    show(await client.pause_schedule(name), f"Paused {name}.")


@group.command()
@name_argument
@with_client
async def resume(client: AsyncClient, name: str) -> None:
    """Resume a paused schedule."""
    schedule = await client.pause_schedule(name, paused=False)
    show(schedule, f"Resumed {name}. {_next(schedule)}")


@group.command()
@name_argument
@with_client
async def delete(client: AsyncClient, name: str) -> None:
    """Delete a schedule. Its tasks stay."""
    await client.delete_schedule(name)
    show(DeleteScheduleResponse(), f"Deleted {name}.")


def _next(schedule: Schedule) -> str:
    return f"It runs next at {when(schedule.next_run_at, '%Y-%m-%d %H:%M %Z')}."


def _row(schedule: Schedule) -> list[str]:
    upcoming = "paused" if schedule.paused else when(schedule.next_run_at, "%Y-%m-%d %H:%M")
    return [schedule.name, schedule.cron, schedule.time_zone or "UTC", upcoming, short(schedule.last_task_id)]
