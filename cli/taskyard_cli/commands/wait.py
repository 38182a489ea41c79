"""Wait for tasks to finish."""

import asyncio
from collections.abc import Sequence

import click

from taskyard import AsyncClient
from taskyard._support.concurrency import overlapped
from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.printing import print_json, say
from taskyard_cli.parsing.flags import option, parsed, task_ids_argument
from taskyard_cli.parsing.values import parse_duration
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.following import Follower


@click.command()
@task_ids_argument
@option("--timeout", "DURATION", "Give up after this, such as 10m.")
@with_client
async def wait(client: AsyncClient, task_ids: Sequence[str], timeout: str | None) -> int:
    """Wait for tasks to finish. The exit status is 0 only if all completed.

    It prints one task's output, or a line for each of several.
    """
    limit = parsed("--timeout", parse_duration, timeout)
    status = finished = 0
    try:
        async with asyncio.timeout(None if limit is None else seconds(limit)):
            if len(task_ids) == 1:
                return await Follower(client, task_ids[0], with_transcript=False).follow()
            async for task in overlapped(client.wait, task_ids):
                finished += 1
                status |= task.status != TASK_STATUS_COMPLETED
                if shared.json:
                    print_json(task, indent=None)
                else:
                    say(views.outcome(task)[0])
    except TimeoutError:
        task_id = task_ids[finished]
        message = f"Task {task_id} has not finished after {timeout}: see `taskyard explain {task_id}`"
        raise TaskyardError(Code.DEADLINE_EXCEEDED, message) from None
    return status
