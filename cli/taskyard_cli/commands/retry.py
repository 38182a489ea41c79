"""Requeue failed or cancelled tasks, and revive their dependents.

Name them, or choose them with filters. A task that is refused does not stop the rest, and makes the exit
status 1. Without --budget, filters skip tasks whose budget is spent.
"""

import click

from taskyard import AsyncClient
from taskyard.v1.task_service_pb2 import RetryTasksRequest
from taskyard_cli.client.connection import with_client
from taskyard_cli.parsing.flags import budget_option, parsed
from taskyard_cli.parsing.values import parse_budget
from taskyard_cli.tasks.bulk import Chosen, requeue, with_chosen_tasks


@click.command(help=__doc__)
@with_chosen_tasks
@budget_option
@with_client
async def retry(client: AsyncClient, chosen: Chosen, budget: str | None) -> int:
    return await requeue(client, RetryTasksRequest(budget=parsed("--budget", parse_budget, budget)), chosen)
