"""Requeue failed or cancelled tasks, and revive their dependents."""

from collections.abc import Sequence

import click

from taskyard import AsyncClient
from taskyard_cli.client.connection import with_client
from taskyard_cli.parsing.flags import budget_option, parsed, task_ids_argument
from taskyard_cli.parsing.values import parse_budget
from taskyard_cli.tasks.requeue import requeue


@click.command(help=__doc__)
@task_ids_argument
@budget_option
@with_client
async def retry(client: AsyncClient, task_ids: Sequence[str], budget: str | None) -> None:
    await requeue(client, task_ids, parsed("--budget", parse_budget, budget))
