"""Fill a new database from a backup."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from taskyard.home import Home
from taskyard_cli.local.database import DatabaseFlag, report

app = typer.Typer()


@app.command(help=__doc__)
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From `taskyard backup`.")],
    database: DatabaseFlag = None,
) -> None:
    from taskyard_scheduler.store import copying
    from taskyard_scheduler.store.opening import database_of

    asyncio.run(copying.restore(file, database_of(Home(), database)))
    report(f"Restored from {file}", file)
