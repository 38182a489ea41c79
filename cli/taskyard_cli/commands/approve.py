"""Let held tasks run."""

import typer

from taskyard import AsyncClient
from taskyard_cli.connection import with_client
from taskyard_cli.flags import Reason, TaskIds
from taskyard_cli.several import act_on

app = typer.Typer()


@app.command(help=__doc__)
@with_client
async def approve(client: AsyncClient, task_ids: TaskIds, reason: Reason = "") -> int:
    return await act_on(task_ids, lambda task_id: client.approve(task_id, reason), "Approved")
