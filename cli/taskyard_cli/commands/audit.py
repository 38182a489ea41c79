"""List administrative acts, newest first."""

import click

from taskyard import AsyncClient
from taskyard.v1 import access_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.pagination import first, limit_option
from taskyard_cli.output import formatting
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.flags import switch


@click.command(help=__doc__)
@switch("--all everything", "The whole installation's, not the project's.")
@limit_option
@with_client
async def audit(client: AsyncClient, everything: bool, limit: int) -> None:
    found = await first(client, api.ListAuditEntriesRequest(everything=everything), "entries", limit)
    rows = (
        [formatting.when(each.time), each.actor, each.action, each.subject, each.detail] for each in found
    )
    show(
        api.ListAuditEntriesResponse(entries=found),
        lambda: table(["time", "who", "action", "subject", "detail"], rows),
    )
