"""Send the project's events to other systems."""

from collections.abc import Sequence

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1 import webhook_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.pagination import first, limit_option
from taskyard_cli.output import formatting
from taskyard_cli.output.printing import note, show, table, warn
from taskyard_cli.parsing import values
from taskyard_cli.parsing.flags import Bounded, Group, WrongUsage, argument, list_by_default, option, switch

group = Group("webhook", help=__doc__)

name_argument = argument("name", "NAME", "Lower-case letters, digits and dashes.")
event_option = option("--event", "NAME", "completed, failed, ... or all. Repeatable.", multiple=True)


async def _warn_if_unserved(client: AsyncClient) -> None:
    if not (await client.call(api.ListWebhooksRequest(page_size=1))).senders:
        warn('No online node sends webhooks, so deliveries wait: give one an executor with kind = "webhook"')


@list_by_default(group)
@with_client
async def list_webhooks(client: AsyncClient) -> None:
    """List the project's webhooks."""
    answer = await client.call(api.ListWebhooksRequest())
    show(answer, lambda: _describe(list(answer.webhooks)))
    if answer.webhooks:
        await _warn_if_unserved(client)


@group.command()
@name_argument
@argument("url", "URL", "Where to POST.")
@event_option
@with_client
async def create(client: AsyncClient, name: str, url: str, event: Sequence[str]) -> None:
    """Add a webhook and print its signing secret, once."""
    answer = await client.call(
        api.CreateWebhookRequest(name=name, url=url, events=values.split_commas(event))
    )
    show(answer, answer.secret)
    note(f"{name} gets {', '.join(answer.webhook.events)}. The secret is not shown again.", "dim")
    await _warn_if_unserved(client)


@group.command("set")
@name_argument
@option("--url", "URL", "Where to POST from now on.", default="")
@event_option
@switch("--pause/--resume paused", "Hold deliveries, or send them.")
@switch("--rotate-secret", "Print a new secret.")
@with_client
async def set_webhook(
    client: AsyncClient, name: str, url: str, event: Sequence[str], paused: bool | None, rotate_secret: bool
) -> None:
    """Change a webhook's settings that are given."""
    if not (url or event or rotate_secret) and paused is None:
        raise WrongUsage("Give --url, --event, --pause, --resume or --rotate-secret")
    request = api.UpdateWebhookRequest(
        name=name, url=url, events=values.split_commas(event), paused=paused, rotate_secret=rotate_secret
    )
    answer = await client.call(request)
    show(answer, answer.secret or (lambda: _describe([answer.webhook])))


@group.command()
@name_argument
@with_client
async def delete(client: AsyncClient, name: str) -> None:
    """Remove a webhook, with the deliveries that wait."""
    show(await client.call(api.DeleteWebhookRequest(name=name)), f"Deleted {name}.")


@group.command()
@name_argument
@with_client
async def ping(client: AsyncClient, name: str) -> None:
    """Send a test event."""
    await _queued(client, name, (await client.call(api.PingWebhookRequest(name=name))).delivery)


@group.command()
@name_argument
@limit_option
@with_client
async def deliveries(client: AsyncClient, name: str, limit: int) -> None:
    """List a webhook's deliveries, newest first."""
    found = await first(client, api.ListDeliveriesRequest(name=name), "deliveries", limit)
    headings = ["number", "queued", "event", "task", "status", "tries", "last answer"]
    show(api.ListDeliveriesResponse(deliveries=found), lambda: table(headings, map(_delivery_row, found)))
    if any(each.status == api.DELIVERY_STATUS_PENDING for each in found):
        await _warn_if_unserved(client)


@group.command()
@name_argument
@argument("number", "NUMBER", "From `deliveries`.", type=Bounded(1, 2**62))
@with_client
async def redeliver(client: AsyncClient, name: str, number: int) -> None:
    """Send a delivery again now."""
    await _queued(client, name, (await client.call(api.RedeliverRequest(name=name, number=number))).delivery)


async def _queued(client: AsyncClient, name: str, delivery: api.Delivery) -> None:
    show(delivery, f"Queued delivery {delivery.number}. See `taskyard webhook deliveries {name}`.")
    await _warn_if_unserved(client)


def _state(webhook: api.Webhook) -> str:
    return "locked: see `taskyard secret key`" if webhook.locked else "paused" if webhook.paused else "active"


def _describe(webhooks: list[api.Webhook]) -> None:
    rows = ([each.name, each.host, _state(each), each.pending, ", ".join(each.events)] for each in webhooks)
    table(["name", "host", "state", "pending", "events"], rows)


def _delivery_row(delivery: api.Delivery) -> list[object]:
    status, tries = word(delivery, "status"), delivery.tries
    if delivery.HasField("next_try_at"):
        status += f" (next {formatting.when(delivery.next_try_at, '%H:%M:%S')})"
    return [
        delivery.number,
        formatting.when(delivery.created_at),
        delivery.event,
        formatting.short(delivery.task_id) or "-",
        status,
        len(tries),
        (tries[-1].error or tries[-1].status_code) if tries else "",
    ]
