"""Refuse held tasks, which cancels them.

A task that is refused does not stop the rest, and makes the exit status 1.
"""

from collections.abc import Sequence

import click

from taskyard import AsyncClient
from taskyard_cli.client.connection import with_client
from taskyard_cli.parsing.flags import reason_option, task_ids_argument
from taskyard_cli.tasks.bulk import act_on


@click.command(help=__doc__)
@task_ids_argument
@reason_option
@with_client
async def reject(client: AsyncClient, task_ids: Sequence[str], reason: str) -> int:
    return await act_on(task_ids, lambda task_id: client.reject(task_id, reason), "Rejected")
