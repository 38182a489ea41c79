"""List or download the files that a task left.

A download is checked against its SHA-256. It never leaves the folder, follows a link or writes into `.git`.
"""

from collections.abc import Sequence
from pathlib import Path

import click

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.errors import not_found, quoted
from taskyard.v1.artifact_service_pb2 import ListArtifactsResponse
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import size
from taskyard_cli.output.printing import one_line, show, table
from taskyard_cli.parsing.flags import PATH, argument, option, switch, task_id_argument
from taskyard_cli.tasks.downloads import download_all


@click.command(help=__doc__)
@task_id_argument
@argument("names", "[NAME]...", "Only these files.", nargs=-1)
@option("--download -o", "DIR", "Save them in this folder.", type=PATH)
@switch("--force", "Replace files that exist.")
@with_client
async def artifacts(
    client: AsyncClient, task_id: str, names: Sequence[str], download: Path | None, force: bool
) -> None:
    found = [each async for each in client.artifacts(task_id) if not names or each.name in names]
    for name in set(names or ()) - {each.name for each in found}:
        raise not_found(f"The task has no artifact {quoted(name)}: see `taskyard artifacts {task_id}`")
    listed = ListArtifactsResponse(artifacts=found)
    if download is None or not found:
        rows = ([each.name, word(each, "kind"), size(each.size), each.media_type] for each in found)
        show(listed, lambda: table(["name", "kind", "size", "type"], rows, "The task has left no artifacts."))
        return
    paths = await download_all(client, found, download, force)
    show(listed, "\n".join(one_line(str(path)) for path in paths))
