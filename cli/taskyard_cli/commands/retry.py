"""Requeue failed or cancelled tasks, and revive their dependents."""

import typer

from taskyard import AsyncClient
from taskyard_cli.connection import with_client
from taskyard_cli.flags import BudgetFlag, TaskIds, parsed
from taskyard_cli.requeue import requeue
from taskyard_cli.values import parse_budget

app = typer.Typer()


@app.command(help=__doc__)
@with_client
async def retry(client: AsyncClient, task_ids: TaskIds, budget: BudgetFlag = None) -> None:
    await requeue(client, task_ids, parsed("--budget", parse_budget, budget))
