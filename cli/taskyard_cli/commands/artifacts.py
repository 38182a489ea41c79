"""List or download the files that a task left."""

from pathlib import Path
from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.errors import not_found, quoted
from taskyard.v1.artifact_service_pb2 import ListArtifactsResponse
from taskyard_cli.connection import with_client
from taskyard_cli.display import size
from taskyard_cli.downloads import download_all
from taskyard_cli.flags import TaskId, option
from taskyard_cli.output import one_line, show, table

app = typer.Typer()


@app.command(help=__doc__)
@with_client
async def artifacts(
    client: AsyncClient,
    task_id: TaskId,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Only these files.")] = None,
    download: Annotated[Path | None, option("DIR", "Save them in this folder.", "--download -o")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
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
