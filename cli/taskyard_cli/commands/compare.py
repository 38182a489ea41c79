"""Show the candidates of a task with --best-of side by side.

Their verdicts, times and costs, and then the start of each one's diff.
"""

from contextlib import aclosing

import click

from taskyard import AsyncClient
from taskyard._support.limits import KIB
from taskyard.v1.artifact_service_pb2 import DownloadArtifactRequest
from taskyard.v1.task_pb2 import Task
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import candidates
from taskyard_cli.output.printing import note, print_json
from taskyard_cli.parsing.flags import switch, task_id_argument
from taskyard_cli.shared_flags import shared

_LINES = 40
_START_BYTES = 64 * KIB


@click.command(help=__doc__)
@task_id_argument
@switch("--stat", "Leave out the diffs.")
@switch("--full", "Print the diffs whole.")
@with_client
async def compare(client: AsyncClient, task_id: str, stat: bool, full: bool) -> None:
    compared = await client.compare(task_id)
    if shared.json:
        print_json(compared)
        return
    candidates.print_table(compared)
    if not stat:
        patches = [await _patch(client, each, full) for each in compared.candidates]
        candidates.print_changes(compared.candidates, patches, None if full else _LINES)
    if advice := candidates.next_step(compared.task):
        note(advice, "dim")


async def _patch(client: AsyncClient, candidate: Task, full: bool) -> str:
    """Work with no repository has its answer in place of a patch."""
    if not (patch_id := candidate.result.patch_artifact_id):
        return "" if candidate.spec.repo else candidate.result.output.rstrip("\n") + "\n"
    data = bytearray()
    async with aclosing(client.stream(DownloadArtifactRequest(id=patch_id))) as parts:
        async for part in parts:
            data += part.data
            if not full and len(data) > _START_BYTES:
                break
    return data.decode(errors="backslashreplace")
