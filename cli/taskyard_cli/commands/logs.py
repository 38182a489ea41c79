"""Print a task's log.

This is the whole transcript of all its runs.
"""

import sys

import click

from taskyard import AsyncClient
from taskyard_cli.connection import with_client
from taskyard_cli.flags import follow_option, shared, task_id_argument
from taskyard_cli.output import print_json_items
from taskyard_cli.transcript import Transcript


@click.command(help=__doc__)
@task_id_argument
@follow_option
@with_client
async def logs(client: AsyncClient, task_id: str, follow: bool) -> None:
    entries = client.logs(task_id, follow)
    if shared.json:
        await print_json_items("entries", entries, as_lines=follow)
        return
    transcript = Transcript(sys.stdout, brief=False)
    async for entry in entries:
        transcript.add(entry)
    transcript.end_line()
