"""Print what has happened to a task, or in the project."""

import click

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1.event_pb2 import EVENT_TYPE_PICKED_UP, Event
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.formatting import short, short_node, when
from taskyard_cli.output.printing import one_line, print_json_items
from taskyard_cli.parsing.flags import argument, follow_option
from taskyard_cli.shared_flags import shared


@click.command(help=__doc__)
@argument("task_id", "[ID]", "A task; all if absent.", default="")
@follow_option
@with_client
async def events(client: AsyncClient, task_id: str, follow: bool) -> None:
    if follow:
        found = client.watch(task_id) if task_id else client.watch_events()
    else:
        found = client.events(task_id)
    if shared.json:
        await print_json_items("events", found, as_lines=follow)
        return
    async for event in found:
        task = [] if task_id else [short(event.task_id)]
        cells = [when(event.time), *task, word(event, "type").ljust(9), one_line(_details(event))]
        print("  ".join(cells).rstrip(), flush=follow)


def _details(event: Event) -> str:
    given_to_node = event.type == EVENT_TYPE_PICKED_UP and event.node_id
    facts = [
        f"run {event.run} on {short_node(event.node_id)}" if given_to_node else "",
        f"by {event.actor}" if event.actor else "",
        "" if event.message in event.failure.message else event.message,
        views.progress(event.progress),
        views.failure(event.failure),
        f"next try at {when(event.next_retry_at, '%H:%M:%S')}" if event.HasField("next_retry_at") else "",
    ]
    return "; ".join(filter(None, facts))
