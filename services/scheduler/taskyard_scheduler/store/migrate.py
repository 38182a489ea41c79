"""Bringing a database to this release's schema."""

from functools import cache
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from taskyard.errors import failed_precondition

_MIGRATIONS = Path(__file__).with_name("migrations")


@cache
def revisions() -> list[str]:
    """Each migration's file name starts with its revision."""
    return sorted(path.name.partition("_")[0] for path in _MIGRATIONS.glob("versions/[0-9]*.py"))


def refuse_newer(revision: str) -> None:
    if revision not in revisions():
        raise failed_precondition(
            f"The database has format {revision}, from a newer release; this one knows up to "
            f"{revisions()[-1]}: upgrade Taskyard, or restore a backup from before the upgrade"
        )


def is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table("alembic_version"):
        return False
    revision: str = connection.scalar(text("SELECT version_num FROM alembic_version"))
    refuse_newer(revision)
    return revision == revisions()[-1]


def migrate(connection: Connection) -> None:
    """Runs inside the caller's transaction, which must keep other schedulers out."""
    if is_current(connection):
        return

    from alembic import command, config  # Most starts have nothing to do, and skip this slow import.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
