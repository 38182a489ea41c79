"""Run one scheduler."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command(help=__doc__)
def scheduler(
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where gateways reach it.")] = None,
    database: Annotated[str | None, typer.Option(metavar="URL", help="The database.")] = None,
) -> int:
    from taskyard_scheduler.main import main

    return main(scheduler_listen=listen, database=database)
