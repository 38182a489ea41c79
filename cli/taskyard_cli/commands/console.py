"""Print a link that signs a browser in to the console, once.

The link lasts ten minutes, and the browser then acts with your token.
"""

import click

from taskyard import AsyncClient
from taskyard.errors import not_now
from taskyard.home import Home
from taskyard.v1.session_service_pb2 import CreateSignInCodeRequest
from taskyard_cli.connection import with_client
from taskyard_cli.flags import option, shared
from taskyard_cli.local.setup import console_url
from taskyard_cli.output import note, print_json, say


async def sign_in_link(client: AsyncClient, base_url: str) -> str:
    """It acts as the client's token. The code is in the fragment, which no server or proxy logs."""
    code = (await client.call(CreateSignInCodeRequest())).code
    return f"{base_url.rstrip('/').removesuffix('/panel')}/panel#code={code}"


@click.command(help=__doc__)
@option("--url", "URL", "Where a browser reaches the gateway; from the settings if absent.")
@with_client
async def console(client: AsyncClient, url: str | None) -> None:
    if not (url := url or console_url(Home())):
        raise not_now("The console is off: give the setting http_listen an address, or name one with --url")
    link = await sign_in_link(client, url)
    if shared.json:
        print_json({"url": link})
    else:
        say(link)
        note("It works once, within ten minutes.", "dim")
