"""Run a node's tasks as another user, for isolation = "container"."""

from pathlib import Path
from typing import Annotated

import typer

from taskyard_cli.output import note
from taskyard_node.sandbox.runner import Runner

app = typer.Typer()


@app.command(help=__doc__)
def runner(
    socket: Annotated[
        Path, typer.Option(metavar="PATH", help="Where to listen, on a volume that the node has.")
    ],
    node_uid: Annotated[
        int | None,
        typer.Option(
            metavar="UID", min=0, help="The node's user. By default, the first other user to connect."
        ),
    ] = None,
) -> None:
    Runner(socket, node_uid, note).serve()
