"""Print a task's log.

This is the whole transcript of all its runs.
"""

import sys

import click

from taskyard import AsyncClient
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.printing import print_json_items
from taskyard_cli.output.transcript import Transcript
from taskyard_cli.parsing.flags import follow_option, task_id_argument
from taskyard_cli.shared_flags import shared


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
