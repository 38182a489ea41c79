"""Copy the database to a file, while it is in use.

Secrets in it are encrypted. Keep a copy of their key, secrets/secret_key in the home, somewhere else.
"""

import asyncio
from pathlib import Path

import click

from taskyard.home import Home
from taskyard_cli.local.database import database_option, report
from taskyard_cli.parsing.flags import PATH, argument


@click.command(help=__doc__)
@argument("file", "FILE", "A new file.", type=PATH)
@database_option
def backup(file: Path, database: str | None) -> None:
    from taskyard_scheduler.store.copying import back_up
    from taskyard_scheduler.store.opening import database_of

    asyncio.run(back_up(database_of(Home(), database), file))
    report(f"Backed up to {file}", file)
