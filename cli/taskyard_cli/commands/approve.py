"""Let held tasks run.

A task that is refused does not stop the rest, and makes the exit status 1.
"""

from collections.abc import Sequence

import click

from taskyard import AsyncClient
from taskyard_cli.client.connection import with_client
from taskyard_cli.parsing.flags import Bounded, WrongUsage, option, reason_option, task_ids_argument
from taskyard_cli.tasks.bulk import act_on

_VERSION = "The version that you read, as `get` shows it. Without it, nobody else may have changed the task."


@click.command(help=__doc__)
@task_ids_argument
@option("--version", "N", _VERSION, type=Bounded(1, 2**32 - 1))
@reason_option
@with_client
async def approve(client: AsyncClient, task_ids: Sequence[str], version: int | None, reason: str) -> int:
    if version and len(task_ids) > 1:
        raise WrongUsage("--version names a version of one task: approve them one at a time")
    return await act_on(task_ids, lambda task_id: client.approve(task_id, reason, version or 0), "Approved")
