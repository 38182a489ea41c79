"""Backing up, restoring and moving a database. A backup is a SQLite file, whichever store it came from."""

import shutil
import sqlite3
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from taskyard._support.durable import publish
from taskyard.errors import failed_precondition, invalid, not_found
from taskyard_scheduler.store import schema
from taskyard_scheduler.store.backends.postgres import PostgresStore
from taskyard_scheduler.store.backends.sqlite import SqliteStore, lock
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.migrate import is_current, refuse_newer
from taskyard_scheduler.store.opening import sqlite_path
from taskyard_scheduler.store.writes import Mode, Write, every_column

# Fewer rows at a time where one can be a megabyte or two.
_BATCH_ROWS = {"artifact_chunks": 16, "log_chunks": 64, "specs": 250, "tasks": 250}


async def back_up(database: str, file: Path) -> None:
    """One moment of a database that may be in use."""
    if file.exists():
        raise failed_precondition(f"{file} exists: choose another name, or delete it")
    with _draft_of(file) as draft:
        if path := sqlite_path(database):
            _require(path)
            with closing(_read_only(path)) as source:
                source.execute("VACUUM INTO ?", [str(draft)])
        else:
            await _download(PostgresStore(database), draft)
        publish(draft, file)


async def restore(file: Path, database: str) -> None:
    """Into a database that does not exist, or on PostgreSQL is empty. It never overwrites."""
    _check_backup(file)
    path = sqlite_path(database)
    # The copy is what gets migrated, so the backup stays as it is.
    with _draft_of(path) as draft:
        if path is None:
            shutil.copyfile(file, draft)
            await move(draft, database)
            return
        with lock(path, if_in_use="stop it, and move the database away with its -wal and -shm files"):
            if any(Path(f"{path}{ending}").exists() for ending in ("", "-wal")):
                raise failed_precondition(
                    f"There is a database at {path}: move it away first, with its -wal and -shm files"
                )
            shutil.copyfile(file, draft)
            publish(draft, path)


async def move(path: Path, database: str) -> None:
    """From SQLite, whose scheduler must be stopped, to an empty PostgreSQL database."""
    _require(path)
    target, source = PostgresStore(database), SqliteStore(path)
    try:
        await target.prepare()
        async with aclosing(_contents(source)) as writes:
            await target.fill(writes)
    finally:
        await source.close()
        await target.close()


async def _download(source: PostgresStore, draft: Path) -> None:
    target = SqliteStore(draft)
    try:
        async for write in _contents(source):
            await target.write([write])
    finally:
        await source.close()
        await target.close()
    with closing(sqlite3.connect(draft)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")  # One file, which can be read where it lies.


async def _contents(store: Store) -> AsyncGenerator[Write]:
    with store.translating():
        async with store.snapshot() as connection:
            if not await connection.run_sync(is_current):
                raise failed_precondition(
                    "The database is empty or from an older release: use the release that runs it"
                )
            for table in schema.metadata.tables.values():
                if table not in (schema.leader, schema.schedulers):
                    insert, rows = every_column(Mode.INSERT, table), await connection.stream(select(table))
                    async for batch in rows.partitions(_BATCH_ROWS.get(table.name, 2000)):
                        yield insert, [tuple(row) for row in batch]


def _check_backup(file: Path) -> None:
    _require(file)
    if Path(f"{file}-wal").exists():
        raise invalid(f"{file} is a database in use, with part of its data beside it: run `taskyard backup`")
    try:
        with closing(_read_only(file, "&immutable=1")) as backup:
            (revision,) = backup.execute("SELECT version_num FROM alembic_version").fetchone()
            backup.execute("SELECT count(*) FROM documents, leader")
            (verdict,) = backup.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        cause = verdict.splitlines()[-1]
        raise invalid(f"{file} is not a whole Taskyard backup ({cause}): use a file from `taskyard backup`")
    refuse_newer(revision)


def _require(path: Path) -> None:
    if not path.is_file():
        raise not_found(f"There is no database at {path}: check the path")


def _read_only(path: Path, options: str = "") -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro{options}", uri=True)


@contextmanager
def _draft_of(file: Path | None) -> Iterator[Path]:
    """A private place to make a file, on the same disk."""
    try:
        with TemporaryDirectory(prefix=".taskyard-", dir=file and file.parent) as folder:
            yield Path(folder, "draft.db")
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise failed_precondition(
            f"Cannot write {file or 'a scratch copy'} ({cause}): check the folder and its room"
        ) from None
