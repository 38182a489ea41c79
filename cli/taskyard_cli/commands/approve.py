"""Let held tasks run.

Name them, or choose them with filters. A task that is refused does not stop the rest, and makes the exit
status 1.
"""

import click

from taskyard import AsyncClient
from taskyard.v1.task_service_pb2 import ApproveTasksRequest, TaskFilter
from taskyard_cli.client.connection import with_client
from taskyard_cli.parsing.flags import Bounded, WrongUsage, option, reason_option
from taskyard_cli.tasks.bulk import Chosen, act_on, with_chosen_tasks

_VERSION = "The version that you read, as `get` shows it. Without it, nobody else may have changed the task."


@click.command(help=__doc__)
@with_chosen_tasks
@option("--version", "N", _VERSION, type=Bounded(1, 2**32 - 1))
@reason_option
@with_client
async def approve(client: AsyncClient, chosen: Chosen, version: int | None, reason: str) -> int:
    if version and (isinstance(chosen, TaskFilter) or len(chosen) > 1):
        raise WrongUsage("--version names a version of one task: approve them one at a time")
    request = ApproveTasksRequest(reason=reason, versions=[version] if version else [])
    return await act_on(client, request, chosen, "Approved")
