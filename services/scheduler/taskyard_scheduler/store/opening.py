"""Choosing the store that a `database` setting names."""

from pathlib import Path

from taskyard.errors import invalid
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.sqlite import SqliteStore


async def open_store(database: str) -> Store:
    path = database.removeprefix("sqlite:///")
    if "://" in path:
        raise invalid("The setting `database` is not understood: use sqlite:///PATH")
    return SqliteStore(Path(path).expanduser().absolute())
