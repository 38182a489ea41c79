"""Run one node."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command(help=__doc__)
def node(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The node's config.")] = None,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where it keeps its id, clones and workdirs.")
    ] = None,
    gateway: Annotated[
        list[str] | None, typer.Option(metavar="HOST:PORT", help="A gateway. Repeat it to name spares.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Run one task, then exit.")] = False,
) -> int:
    from taskyard_node.main import main

    return main(config=config, state_dir=state_dir, gateways=gateway or (), once=once)
