"""Submit a task on a timetable."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard.v1.schedule_service_pb2 import DeleteScheduleResponse, ListSchedulesResponse, Overlap, Schedule
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.connection import with_client
from taskyard_cli.display import short, when
from taskyard_cli.flags import list_by_default, option, parsed
from taskyard_cli.offers import node_id
from taskyard_cli.output import show, table
from taskyard_cli.submission import require_executor
from taskyard_cli.task_flags import Prompt, set_prompt, with_task_flags
from taskyard_cli.values import parse_enum

app = typer.Typer(help=__doc__)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


@list_by_default(app)
@with_client
async def list_schedules(client: AsyncClient) -> None:
    """List the project's schedules."""
    found = [schedule async for schedule in client.schedules()]
    headings = ["name", "cron", "zone", "next (local)", "last task"]
    empty = "No schedules. Make one with `taskyard schedule create`."
    show(ListSchedulesResponse(schedules=found), lambda: table(headings, map(_row, found), empty))


@app.command()
@with_task_flags
@with_client
async def create(
    client: AsyncClient,
    schedule_name: Name,
    cron: Annotated[str, option("LINE", "Five fields in quotes, such as '0 3 * * mon-fri'.")],
    spec: TaskSpec,
    prompt: Prompt = None,
    time_zone: Annotated[
        str, option("ZONE", "Such as Europe/Berlin; UTC if absent.", "--time-zone --tz")
    ] = "",
    overlap: Annotated[
        str | None,
        option("POLICY", "If the last task is unfinished: skip (default), allow, queue or replace."),
    ] = None,
) -> None:
    """Make a schedule."""
    policy = parsed("--overlap", partial(parse_enum, Overlap.DESCRIPTOR), overlap)
    set_prompt(spec, prompt)
    await require_executor(client, spec)
    spec.node = await node_id(client, spec.node)
    # The commit is not pinned: each task starts from the repository as it is then.
    if spec.repo and (local := Path(spec.repo).expanduser()).is_dir():
        from taskyard.checkout import Checkout

        spec.repo = str((await Checkout.around(local.resolve())).top)
    if spec.repo:
        from taskyard._git.command import Git
        from taskyard._git.context import read_submitter

        where = Path(spec.repo) if Path(spec.repo).is_dir() else Path.cwd()
        spec.git.MergeFrom(await read_submitter(Git.as_user(where)))
    wanted = Schedule(name=schedule_name, cron=cron, time_zone=time_zone, overlap=policy, spec=spec)
    schedule = await client.create_schedule(wanted)
    show(schedule, f"Created {schedule.name}. {_next(schedule)}")


@app.command()
@with_client
async def pause(client: AsyncClient, name: Name) -> None:
    """Skip a schedule's times until it is resumed."""
    show(await client.pause_schedule(name), f"Paused {name}.")


@app.command()
@with_client
async def resume(client: AsyncClient, name: Name) -> None:
    """Resume a paused schedule."""
    schedule = await client.pause_schedule(name, paused=False)
    show(schedule, f"Resumed {name}. {_next(schedule)}")


@app.command()
@with_client
async def delete(client: AsyncClient, name: Name) -> None:
    """Delete a schedule. Its tasks stay."""
    await client.delete_schedule(name)
    show(DeleteScheduleResponse(), f"Deleted {name}.")


def _next(schedule: Schedule) -> str:
    return f"It runs next at {when(schedule.next_run_at, '%Y-%m-%d %H:%M %Z')}."


def _row(schedule: Schedule) -> list[str]:
    upcoming = "paused" if schedule.paused else when(schedule.next_run_at, "%Y-%m-%d %H:%M")
    return [schedule.name, schedule.cron, schedule.time_zone or "UTC", upcoming, short(schedule.last_task_id)]
