"""Let held tasks run."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard_cli.connection import with_client
from taskyard_cli.flags import Reason, TaskIds, WrongUsage, option
from taskyard_cli.several import act_on

app = typer.Typer()

_VERSION = "The version that you read, as `get` shows it. Without it, nobody else may have changed the task."


@app.command(help=__doc__)
@with_client
async def approve(
    client: AsyncClient,
    task_ids: TaskIds,
    version: Annotated[int | None, option("N", _VERSION, low=1, high=2**32 - 1)] = None,
    reason: Reason = "",
) -> int:
    if version and len(task_ids) > 1:
        raise WrongUsage("--version names a version of one task: approve them one at a time")
    return await act_on(task_ids, lambda task_id: client.approve(task_id, reason, version or 0), "Approved")
