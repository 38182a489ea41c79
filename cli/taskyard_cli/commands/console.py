"""Print a link that signs a browser in to the console, once.

The link lasts ten minutes, and the browser then acts with your token.
"""

import click

from taskyard import AsyncClient
from taskyard.errors import failed_precondition
from taskyard.home import Home
from taskyard_cli.client.connection import with_client
from taskyard_cli.local.sign_in import sign_in_link
from taskyard_cli.output.printing import note, print_json, say
from taskyard_cli.parsing.flags import option
from taskyard_cli.shared_flags import shared
from taskyard_common.console import console_url


@click.command(help=__doc__)
@option("--url", "URL", "Where a browser reaches the gateway; from the settings if absent.")
@with_client
async def console(client: AsyncClient, url: str | None) -> None:
    if not (url := url or console_url(Home())):
        raise failed_precondition(
            "The console is off: give the setting http_listen an address, or name one with --url"
        )
    link = await sign_in_link(client, url)
    if shared.json:
        print_json({"url": link})
    else:
        say(link)
        note("It works once, within ten minutes.", "dim")
