"""Offer the fleet to an agent as MCP tools, on standard input and output."""

from importlib.util import find_spec

import click

from taskyard import AsyncClient
from taskyard.errors import failed_precondition
from taskyard_cli.client.connection import with_client


@click.command(help=__doc__)
@with_client
async def mcp(client: AsyncClient) -> None:
    if find_spec("mcp") is None:
        raise failed_precondition("The MCP SDK is not installed: run `pip install 'taskyard[mcp]'`")
    from taskyard_integrations.mcp_server.serving import server

    await server(client).run_stdio_async()
