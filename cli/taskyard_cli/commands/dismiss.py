"""Take finished work out of the inbox without merging it.

Nothing is deleted: it can still be merged, and a follow-up of it shows again.
"""

import click

from taskyard import AsyncClient
from taskyard.v1.review_service_pb2 import DismissWorkRequest
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import show
from taskyard_cli.parsing.flags import argument


@click.command(help=__doc__)
@argument("task_ids", "ID...", "The ids of completed tasks.", nargs=-1, required=True)
@with_client
async def dismiss(client: AsyncClient, task_ids: tuple[str, ...]) -> None:
    done = await client.call(DismissWorkRequest(ids=task_ids))
    show(done, f"Dismissed {', '.join(map(short, done.ids))}.")
