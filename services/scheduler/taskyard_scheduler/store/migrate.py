"""Bringing a database to this release's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from taskyard.errors import not_now

_MIGRATIONS = Path(__file__).with_name("migrations")


def revisions() -> list[str]:
    """Each migration's file name starts with its revision."""
    return sorted(path.name.partition("_")[0] for path in _MIGRATIONS.glob("versions/[0-9]*.py"))


def migrate(connection: Connection) -> None:
    """Runs inside the caller's transaction, which must keep other schedulers out."""
    known, current = revisions(), None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current == known[-1]:
        return
    if current is not None and current not in known:
        raise not_now(
            f"The database has format {current}, from a newer release; this one knows up to {known[-1]}: "
            "upgrade Taskyard, or restore a backup from before the upgrade"
        )

    from alembic import command, config  # Most starts have nothing to do, and skip this slow import.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
