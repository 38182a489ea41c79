"""Refuse held tasks, which cancels them.

Name them, or choose them with filters. A task that is refused does not stop the rest, and makes the exit
status 1.
"""

import click

from taskyard import AsyncClient
from taskyard.v1.task_service_pb2 import RejectTasksRequest
from taskyard_cli.client.connection import with_client
from taskyard_cli.parsing.flags import reason_option
from taskyard_cli.tasks.bulk import Chosen, act_on, with_chosen_tasks


@click.command(help=__doc__)
@with_chosen_tasks
@reason_option
@with_client
async def reject(client: AsyncClient, chosen: Chosen, reason: str) -> int:
    return await act_on(client, RejectTasksRequest(reason=reason), chosen, "Rejected")
