"""List administrative acts, newest first."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard.v1 import access_service_pb2 as api
from taskyard_cli import display
from taskyard_cli.connection import with_client
from taskyard_cli.output import show, table
from taskyard_cli.pages import Limit, first

app = typer.Typer()


@app.command(help=__doc__)
@with_client
async def audit(
    client: AsyncClient,
    everything: Annotated[
        bool, typer.Option("--all", help="The whole installation's, not the project's.")
    ] = False,
    limit: Limit = 50,
) -> None:
    found = await first(client, api.ListAuditEntriesRequest(everything=everything), "entries", limit)
    rows = ([display.when(each.time), each.actor, each.action, each.subject, each.detail] for each in found)
    show(
        api.ListAuditEntriesResponse(entries=found),
        lambda: table(["time", "who", "action", "subject", "detail"], rows),
    )
