"""Requeue failed or cancelled tasks, and revive their dependents."""

from collections.abc import Sequence

import click

from taskyard import AsyncClient
from taskyard_cli.connection import with_client
from taskyard_cli.flags import budget_option, parsed, task_ids_argument
from taskyard_cli.requeue import requeue
from taskyard_cli.values import parse_budget


@click.command(help=__doc__)
@task_ids_argument
@budget_option
@with_client
async def retry(client: AsyncClient, task_ids: Sequence[str], budget: str | None) -> None:
    await requeue(client, task_ids, parsed("--budget", parse_budget, budget))
