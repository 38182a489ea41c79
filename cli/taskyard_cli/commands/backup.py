"""Copy the database to a file, while it is in use."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from taskyard.home import Home
from taskyard_cli.local.database import DatabaseFlag, report

app = typer.Typer()


@app.command(help=__doc__)
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")], database: DatabaseFlag = None
) -> None:
    from taskyard_scheduler.store.copying import back_up
    from taskyard_scheduler.store.opening import database_of

    asyncio.run(back_up(database_of(Home(), database), file))
    report(f"Backed up to {file}", file)
