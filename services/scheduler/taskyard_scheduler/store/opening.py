"""Choosing the store that a `database` setting names."""

from pathlib import Path

from taskyard.errors import invalid
from taskyard.home import Home
from taskyard_scheduler.store.backends.sqlite import SqliteStore
from taskyard_scheduler.store.base import Store


def database_of(home: Home, chosen: str | None = None) -> str:
    return str(chosen or home.get("database") or home.path / "taskyard.db")


def sqlite_path(database: str) -> Path | None:
    """None if it names a PostgreSQL database."""
    if database.startswith(("postgresql://", "postgres://")):
        return None
    path = database.removeprefix("sqlite:///")
    if "://" in path:
        raise invalid(
            "The setting `database` is not understood: use sqlite:///PATH or postgresql://HOST/NAME"
        )
    return Path(path).expanduser().absolute()


def new_store(database: str) -> Store:
    """The store is ready once it has been prepared."""
    if path := sqlite_path(database):
        return SqliteStore(path, if_in_use="stop it, or use PostgreSQL to run several")

    from taskyard_scheduler.store.backends.postgres import PostgresStore  # Spares SQLite's users the import.

    return PostgresStore(database)
