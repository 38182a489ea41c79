"""Wait for tasks to finish."""

import asyncio
from collections.abc import Sequence
from functools import partial

import click

from taskyard import AsyncClient
from taskyard._support.concurrency import overlapped, until_first_ends
from taskyard._support.enums import UNFINISHED
from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, Task
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.printing import print_json, say
from taskyard_cli.parsing.flags import option, parsed, switch, task_ids_argument
from taskyard_cli.parsing.values import parse_duration
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.answering import advise, show_question
from taskyard_cli.tasks.following import Follower

_ASKS = 3
_POLL_SECONDS = 2.0


@click.command()
@task_ids_argument
@option("--timeout", "DURATION", "Give up after this, such as 10m.")
@switch("--until-question", f"Also stop for a task that needs input, with the exit status {_ASKS}.")
@with_client
async def wait(
    client: AsyncClient, task_ids: Sequence[str], timeout: str | None, until_question: bool
) -> int:
    """Wait for tasks to finish. The exit status is 0 only if all completed.

    It prints one task's output, or a line for each of several. Questions go to stderr.
    """
    limit = parsed("--timeout", parse_duration, timeout)
    status = finished = 0
    asking: asyncio.Queue[Task] = asyncio.Queue()

    async def wait_for_all() -> None:
        nonlocal status, finished
        async for task in overlapped(partial(_wait, client, asking), task_ids):
            if len(task_ids) == 1:
                status = await Follower(client, task.id, with_transcript=False).follow()
                return
            finished += 1
            status |= task.status != TASK_STATUS_COMPLETED
            if shared.json:
                print_json(task, indent=None)
            else:
                lines = views.outcome(task)
                say(lines[0] if task.status == TASK_STATUS_COMPLETED else "\n".join(lines))

    async def show_questions() -> None:
        nonlocal status
        while status != _ASKS:
            show_question((task := await asking.get()).question)
            advise(task)
            if until_question:
                status = _ASKS
                if shared.json:
                    print_json(task, indent=None)

    try:
        async with asyncio.timeout(None if limit is None else seconds(limit)):
            if len(task_ids) == 1 and not until_question:
                return await Follower(client, task_ids[0], with_transcript=False).follow()
            await until_first_ends(wait_for_all(), show_questions())
    except TimeoutError:
        task_id = task_ids[finished]
        message = f"Task {task_id} has not finished after {timeout}: see `taskyard explain {task_id}`"
        raise TaskyardError(Code.DEADLINE_EXCEEDED, message) from None
    return status


async def _wait(client: AsyncClient, asking: asyncio.Queue[Task], task_id: str) -> Task:
    """The finished task. Meanwhile it is put in `asking` once for each of its questions."""
    shown = ""
    while (task := await client.wait(task_id, until_question=True)).status in UNFINISHED:
        if task.question.id not in ("", shown):
            shown = task.question.id
            asking.put_nowait(task)
        await asyncio.sleep(_POLL_SECONDS)
    return task
