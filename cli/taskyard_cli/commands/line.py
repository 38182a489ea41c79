"""Show a task's line of work.

That is what it goes on from, and the follow-ups, candidates, rebases, deliveries and pull request.
"""

import click

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1.review_service_pb2 import GetLineRequest, LineEntry
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, one_line, show, table
from taskyard_cli.parsing.flags import argument
from taskyard_cli.tasks.listing import title


@click.command(help=__doc__)
@argument("task_id", "ID", "Any task of the line.")
@with_client
async def line(client: AsyncClient, task_id: str) -> None:
    found = await client.call(GetLineRequest(id=task_id))
    show(found, lambda: table(["id", "is", "phase", "by", "prompt"], map(_row, found.entries), ""))
    for url in dict.fromkeys(filter(None, (each.task.pull_request.url for each in found.entries))):
        note(f"Pull request: {one_line(url)}")
    if found.truncated:
        note("The line has more tasks. These are the nearest.", "dim")


def _row(entry: LineEntry) -> list[str]:
    task = entry.task
    relation = word(entry, "relation").replace("_", "-")
    place = f"{relation} of {short(entry.parent_id)}" if entry.parent_id else "the start"
    return [short(task.id), place, views.phase(task), task.created_by, title(task)]
