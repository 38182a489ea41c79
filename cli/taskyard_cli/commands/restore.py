"""Fill a new database from a backup."""

import asyncio
from pathlib import Path

import click

from taskyard.home import Home
from taskyard_cli.local.database import database_option, report
from taskyard_cli.parsing.flags import PATH, argument


@click.command(help=__doc__)
@argument("file", "FILE", "From `taskyard backup`.", type=PATH)
@database_option
def restore(file: Path, database: str | None) -> None:
    from taskyard_scheduler.store import copying
    from taskyard_scheduler.store.opening import database_of

    asyncio.run(copying.restore(file, database_of(Home(), database)))
    report(f"Restored from {file}", file)
