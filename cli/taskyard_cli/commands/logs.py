"""Print a task's log."""

import sys

import typer

from taskyard import AsyncClient
from taskyard_cli.connection import with_client
from taskyard_cli.flags import Follow, TaskId, shared
from taskyard_cli.output import print_json_items
from taskyard_cli.transcript import Transcript

app = typer.Typer()


@app.command(help=__doc__)
@with_client
async def logs(client: AsyncClient, task_id: TaskId, follow: Follow = False) -> None:
    entries = client.logs(task_id, follow)
    if shared.json:
        await print_json_items("entries", entries, as_lines=follow)
        return
    transcript = Transcript(sys.stdout, brief=False)
    async for entry in entries:
        transcript.add(entry)
    transcript.end_line()
