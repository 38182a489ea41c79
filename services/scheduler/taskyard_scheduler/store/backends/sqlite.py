"""The SQLite store: one file, one scheduler."""

import asyncio
import errno
import fcntl
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from sqlalchemy import URL, Executable, Table, create_engine
from sqlalchemy.exc import DatabaseError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from taskyard.errors import failed_precondition
from taskyard_scheduler.core.model.record import Row
from taskyard_scheduler.store.backends import sqlite_room
from taskyard_scheduler.store.base import SHARED_CONNECTIONS, Store, StoreFailed, StoreFull
from taskyard_scheduler.store.migrate import migrate
from taskyard_scheduler.store.writes import Mode, Statement, Write

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS a plain fsync leaves the data in the drive's cache.
    "secure_delete = FAST",  # Some builds overwrite freed pages, so that deleting needs as much room again.
    "cache_size = -16000",
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 67108864",
)
# A statement of many rows costs half as much a row. Few sizes keep the prepared statements few.
_GROUP_SIZES = (100, 25, 5, 1)

# For each value of these types, sqlite3 would otherwise search in vain for a way to adapt it.
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(type(None), {None: None}.get)


class SqliteStore(Store):
    """Writes run on the event loop itself. A thread would trade the GIL at every row, and
    nothing that waits for a commit could go ahead meanwhile anyway."""

    def __init__(self, path: Path, if_in_use: str = "stop it first") -> None:
        opened = ExitStack()
        try:
            self._lock = opened.enter_context(lock(path, if_in_use))
            path.touch(0o600)
            self._writer = sqlite3.connect(path, isolation_level=None, cached_statements=256)
            opened.callback(self._writer.close)
            self._path = path
            if not path.stat().st_size:
                self._writer.execute("PRAGMA auto_vacuum = INCREMENTAL")
            for pragma in _PRAGMAS:
                self._writer.execute(f"PRAGMA {pragma}")
            _migrate(path)
        except (OSError, sqlite3.Error, DatabaseError) as error:
            opened.close()
            if _is_for_lack_of_room(getattr(error, "orig", error)):
                raise StoreFull(f"the disk of {path} is full") from None
            raise failed_precondition(
                f"Cannot open the database {path} ({error}): fix the setting `database`"
            ) from None
        super().__init__(partial(_reading_engine, path))
        self._turn = asyncio.Lock()
        self._readers = create_engine(
            URL.create("sqlite", database=str(path)),
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            pool_size=SHARED_CONNECTIONS + 1,
            pool_use_lifo=True,
        )
        self._shared_threads = ThreadPoolExecutor(SHARED_CONNECTIONS, "read")
        self._reserved_thread = ThreadPoolExecutor(1, "leader-read")

    async def _read(self, query: Executable, parameters: dict[str, Any]) -> Sequence[Any]:
        """One trip to a thread. aiosqlite makes one for each call of the driver, at three times the cost."""

        def read() -> Sequence[Any]:
            with self._readers.connect() as connection:
                return connection.execute(query, parameters).all()

        threads = self._reserved_thread if self.engine is self._reserved_engine else self._shared_threads
        return await asyncio.get_running_loop().run_in_executor(threads, read)

    async def prepare(self) -> None:
        """Opening the file has done it."""

    @asynccontextmanager
    async def leadership(self) -> AsyncIterator[int]:
        yield 1  # The lock on the file has settled it.

    async def commit(self, writes: Sequence[Write]) -> None:
        if writes:
            self._write(writes)

    async def write(self, writes: Sequence[Write]) -> None:
        # One to a turn of the loop, so that the leader gets in between however many wait.
        async with self._turn:
            await asyncio.sleep(0)
            self._write(writes)

    async def write_bulk(self, writes: Sequence[Write], size: int, *, is_modest: bool = False) -> None:
        async with self._turn:
            await asyncio.sleep(0)
            if not sqlite_room.fits(self._writer, self._path, size, is_modest):
                raise StoreFull("its disk is nearly full")
            self._write(writes)

    async def reclaim(self, table: Table) -> None:
        try:
            await sqlite_room.shrink(self._writer)
        except sqlite3.Error as error:
            raise StoreFailed(error) from error

    async def scrub(self) -> None:
        try:
            self._writer.execute("VACUUM")
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            raise StoreFailed(error) from error

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[AsyncConnection]:
        async with self.engine.connect() as connection:
            await connection.exec_driver_sql("BEGIN")
            try:
                yield connection
            finally:
                await connection.invalidate()

    def _write(self, writes: Sequence[Write], is_retry: bool = False) -> None:
        try:
            if is_retry:  # The write-ahead log starts over, in the room that it already has.
                self._writer.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                for statement, rows in writes:
                    for count, values in _groups(rows):
                        self._writer.execute(_sql(statement, count), values)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_FULL:
                raise StoreFailed(error) from error
            if is_retry:
                raise StoreFull(error) from error
            self._write(writes, is_retry=True)

    async def close(self) -> None:
        await super().close()
        for threads in (self._shared_threads, self._reserved_thread):
            threads.shutdown(cancel_futures=True)
        self._readers.dispose()
        self._writer.close()
        self._lock.close()


def lock(path: Path, if_in_use: str) -> TextIO:
    """Keeps other schedulers from a database until it is closed."""
    file = path.with_name(f"{path.name}.lock").open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise failed_precondition(f"A scheduler is using {path}: {if_in_use}") from None
    return file


def _is_for_lack_of_room(error: object) -> bool:
    """SQLite calls it an I/O error when the index of its write-ahead log cannot grow."""
    if isinstance(error, sqlite3.Error):
        return error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
    return isinstance(error, OSError) and error.errno == errno.ENOSPC


def _reading_engine(path: Path, size: int) -> AsyncEngine:
    return create_async_engine(
        URL.create("sqlite+aiosqlite", database=str(path)),
        isolation_level="AUTOCOMMIT",
        pool_reset_on_return=None,
        pool_size=size,
        max_overflow=0,
    )


def _migrate(path: Path) -> None:
    engine = create_engine(URL.create("sqlite", database=str(path)))
    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver opens no transaction for DDL.
        migrate(connection)
    engine.dispose()


def _groups(rows: Sequence[Row]) -> Iterator[tuple[int, Sequence[Any]]]:
    start = 0
    for size in _GROUP_SIZES:
        while len(rows) - start >= size:
            yield size, list(chain.from_iterable(rows[start : start + size]))
            start += size


@cache
def _sql(statement: Statement, count: int) -> str:
    """OR ROLLBACK spares SQLite a journal for undoing the one statement."""
    table, columns = statement.table.name, statement.columns
    rows = "VALUES " + ", ".join([f"({', '.join('?' * len(columns))})"] * count)
    names = ", ".join(f'"{column}"' for column in columns)
    if statement.mode is Mode.DELETE:
        return f"DELETE FROM {table} WHERE ({names}) IN (SELECT * FROM ({rows}))"
    if statement.mode is Mode.UPDATE:
        given = {column: f"given.column{number}" for number, column in enumerate(columns, 1)}
        matching = " AND ".join(f'"{key}" = {given[key]}' for key in statement.keys)
        assignments = _assignments(statement, given)
        return f"UPDATE OR ROLLBACK {table} SET {assignments} FROM ({rows}) given WHERE {matching}"
    insert = f"INSERT OR ROLLBACK INTO {table} ({names}) {rows}"
    if statement.mode is Mode.INSERT:
        return insert
    excluded = {column: f'excluded."{column}"' for column in columns}
    return f"{insert} ON CONFLICT DO UPDATE SET {_assignments(statement, excluded)}"


def _assignments(statement: Statement, given: dict[str, str]) -> str:
    return ", ".join(
        f'"{column}" = coalesce({given[column]}, "{column}")'
        if column in statement.optional
        else f'"{column}" = {given[column]}'
        for column in statement.values
    )
