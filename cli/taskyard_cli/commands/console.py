"""Print a link that signs a browser in to the console, once."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard.home import DEFAULT_HTTP_ADDRESS, Home
from taskyard.transport import is_loopback
from taskyard.v1.session_service_pb2 import CreateSignInCodeRequest
from taskyard_cli.connection import with_client
from taskyard_cli.flags import option, shared
from taskyard_cli.local.setup import console_url
from taskyard_cli.output import note, print_json, say

app = typer.Typer()


async def sign_in_link(client: AsyncClient, base_url: str) -> str:
    """It acts as the client's token. The code is in the fragment, which no server or proxy logs."""
    code = (await client.call(CreateSignInCodeRequest())).code
    return f"{base_url.rstrip('/').removesuffix('/panel')}/panel#code={code}"


def base_url(home: Home) -> str:
    if url := home.get("http_url"):
        return str(url)
    address = str(home.get("address", "")).split(",")[0]
    if home.get("http_listen") or not address or is_loopback(address):
        return console_url(home)
    # Of a gateway on another machine, only the host is known.
    scheme = "https" if home.get("tls_ca") or home.is_on("tls") else "http"
    return f"{scheme}://{address.rpartition(':')[0]}:{DEFAULT_HTTP_ADDRESS.rpartition(':')[2]}"


@app.command(help=__doc__)
@with_client
async def console(
    client: AsyncClient,
    url: Annotated[str | None, option("URL", "Where a browser reaches the gateway.", "--url")] = None,
) -> None:
    link = await sign_in_link(client, url or base_url(Home()))
    if shared.json:
        print_json({"url": link})
    else:
        say(link)
        note("It works once, within ten minutes.", "dim")
