"""Tell people in a chat when a task needs them."""

import asyncio
import time
from collections.abc import Sequence

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard._support.limits import KIB
from taskyard.errors import failed_precondition, invalid, not_found, quoted
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.webhooks import PREFIX, check_url, host_of
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.printing import note, show, table, warn
from taskyard_cli.parsing import values
from taskyard_cli.parsing.flags import Group, argument, list_by_default, option
from taskyard_cli.parsing.inputs import read_text

group = Group("notify", help=__doc__)

_SERVICES = "slack, discord, feishu or ntfy"
_HOSTS = {
    "hooks.slack.com": "slack",
    "discord.com": "discord",
    "discordapp.com": "discord",
    "open.feishu.cn": "feishu",
    "open.larksuite.com": "feishu",
    "ntfy.sh": "ntfy",
}
# A node gives the receiver 10 seconds.
_TEST_SECONDS = 15


@list_by_default(group)
@with_client
async def list_chats(client: AsyncClient) -> None:
    """List where the project's notices go."""
    chats = await _chats(client)
    rows = (
        [each.name, word(each, "format"), each.host, each.pending, _events(each)] for each in chats.webhooks
    )
    show(chats, lambda: table(["name", "service", "host", "pending", "events"], rows))


@group.command()
@argument("url", "URL", "The incoming webhook or the ntfy topic; `-` reads it from standard input.")
@option("--service", "NAME", f"{_SERVICES}. The URL's host tells, unless it is your own.", default="")
@option("--name", "NAME", "What to call it. The default is the service's name.", default="")
@option("--event", "NAME", "In place of failures and all that needs a person. Repeatable.", multiple=True)
@option("--secret-file", "FILE", "A Feishu bot's signing secret; `-` is standard input.", default="")
@with_client
async def add(
    client: AsyncClient, url: str, service: str, name: str, event: Sequence[str], secret_file: str
) -> None:
    """Send notices to Slack, Discord, Feishu or ntfy, starting with a test."""
    url = check_url(read_text(url, 4 * KIB) if url == "-" else url)
    service = service.lower() or _HOSTS.get(host_of(url).lower(), "")
    if service not in _HOSTS.values():
        raise invalid(f"Say which service that is with --service: {_SERVICES}")
    request = api.CreateWebhookRequest(
        name=name or service,
        url=url,
        format=api.WebhookFormat.Value(f"WEBHOOK_FORMAT_{service.upper()}"),
        events=values.split_commas(event),
        secret=read_text(secret_file, KIB).strip() if secret_file else "",
    )
    chat = (await client.call(request)).webhook
    if refusal := await _test(client, chat.name):
        await client.call(api.DeleteWebhookRequest(name=chat.name))
        raise failed_precondition(f"The test message was not taken, so nothing was added. {refusal}")
    show(chat, f"Added {chat.name}. It gets: {_events(chat)}.")


@group.command()
@argument("name", "NAME", "From `notify list`.")
@with_client
async def delete(client: AsyncClient, name: str) -> None:
    """Stop sending notices there."""
    if all(each.name != name for each in (await _chats(client)).webhooks):
        raise not_found(f"No chat is called {quoted(name)}: see `taskyard notify list`")
    show(await client.call(api.DeleteWebhookRequest(name=name)), f"Deleted {name}.")


async def _chats(client: AsyncClient) -> api.ListWebhooksResponse:
    answer = await client.call(api.ListWebhooksRequest())
    chats = [each for each in answer.webhooks if each.format]
    return api.ListWebhooksResponse(webhooks=chats, senders=answer.senders)


async def _test(client: AsyncClient, name: str) -> str:
    """Why a first message was refused, if it was."""
    number = (await client.call(api.PingWebhookRequest(name=name))).delivery.number
    end = time.monotonic() + (_TEST_SECONDS if (await _chats(client)).senders else 0)
    while time.monotonic() < end:
        for each in (await client.call(api.ListDeliveriesRequest(name=name))).deliveries:
            if each.number == number and each.tries:
                if not (error := each.tries[-1].error):
                    note("A test message was sent.", "dim")
                return str(error)
        await asyncio.sleep(0.1)
    warn('Notices wait until a node of this release is online with an executor of kind = "webhook"')
    return ""


def _events(chat: api.Webhook) -> str:
    return ", ".join(each.removeprefix(PREFIX) for each in chat.events)
