"""Move from SQLite to PostgreSQL, with the scheduler stopped.

It copies everything, and then names the new database in the config.
"""

import asyncio
import os

import click

from taskyard.errors import failed_precondition
from taskyard.home import Home
from taskyard_cli.local.database import report
from taskyard_cli.local.setup import LISTENERS, InitOptions, set_up
from taskyard_cli.output.printing import warn
from taskyard_cli.parsing.flags import WrongUsage, argument


@click.command(help=__doc__)
@argument("url", "URL", "An empty PostgreSQL database.")
def move(url: str) -> None:
    from taskyard_scheduler.store import copying
    from taskyard_scheduler.store.opening import database_of, sqlite_path

    if sqlite_path(url) is not None:
        raise WrongUsage("URL is not a PostgreSQL URL: write postgresql://USER@HOST/NAME")
    if (path := sqlite_path(database_of(Home()))) is None:
        raise failed_precondition(
            "The database is on PostgreSQL already: use `taskyard backup` and `taskyard restore`"
        )
    asyncio.run(copying.move(path, url))
    set_up(InitOptions(dict.fromkeys(LISTENERS), url))
    report(f"Moved to PostgreSQL. {path} is no longer used, and can be deleted", path)
    if os.environ.get("TASKYARD_DATABASE"):
        warn("TASKYARD_DATABASE still names the SQLite file: unset it before starting the scheduler")
