"""Refuse a held task, which cancels it."""

import typer

from taskyard import AsyncClient
from taskyard_cli.connection import with_client
from taskyard_cli.flags import Reason, TaskId
from taskyard_cli.output import show
from taskyard_cli.values import short

app = typer.Typer()


@app.command(help=__doc__)
@with_client
async def reject(client: AsyncClient, task_id: TaskId, reason: Reason = "") -> None:
    task = await client.reject(task_id, reason)
    show(task, f"Rejected {short(task.id)}.")
