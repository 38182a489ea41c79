"""List administrative acts, newest first."""

import click

from taskyard import AsyncClient
from taskyard.v1 import access_service_pb2 as api
from taskyard_cli import display
from taskyard_cli.connection import with_client
from taskyard_cli.flags import switch
from taskyard_cli.output import show, table
from taskyard_cli.pages import first, limit_option


@click.command(help=__doc__)
@switch("--all everything", "The whole installation's, not the project's.")
@limit_option
@with_client
async def audit(client: AsyncClient, everything: bool, limit: int) -> None:
    found = await first(client, api.ListAuditEntriesRequest(everything=everything), "entries", limit)
    rows = ([display.when(each.time), each.actor, each.action, each.subject, each.detail] for each in found)
    show(
        api.ListAuditEntriesResponse(entries=found),
        lambda: table(["time", "who", "action", "subject", "detail"], rows),
    )
