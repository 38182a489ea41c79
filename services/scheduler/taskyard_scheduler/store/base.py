"""What a store must do. Reads are SQLAlchemy queries, written once; each store has its own bulk writes."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from copy import copy
from typing import Any, Self, TypeVar

from sqlalchemy import Executable, Table
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from taskyard.errors import Code, TaskyardError, invalid
from taskyard_scheduler.core.model.record import Row
from taskyard_scheduler.store.writes import Write

T = TypeVar("T")

# Both databases take at most about 32,000 parameters in a statement.
_MOST_PARAMETERS = 10_000
SHARED_CONNECTIONS = 8
_DISK_FULL = "53100"
# A run that has stored less than this is not what filled the disk.
MODEST_BYTES = 2**20


class StoreFailed(TaskyardError):
    """The database did not answer. A write may or may not have happened."""

    def __init__(self, cause: object) -> None:
        first_line = str(cause).partition("\n")[0] or "no answer in time"
        message = f"The database is not available ({first_line}): try again when it is back"
        super().__init__(Code.UNAVAILABLE, message, reason="DATABASE_UNAVAILABLE", retry_after=0.5)


class StoreFull(StoreFailed):
    """The database's disk has no room for a write, which did not happen."""


class Store(ABC):
    # What the driver raises, and how long a read may take before the link counts as stalled.
    failures: tuple[type[Exception], ...] = (SQLAlchemyError, OSError, OverflowError)
    read_seconds: float | None = None

    def __init__(self, new_engine: Callable[[int], AsyncEngine]) -> None:
        """`new_engine` makes a pool of so many connections."""
        self.engine = new_engine(SHARED_CONNECTIONS)
        self._reserved_engine = new_engine(1)
        self.reads_waiting = 0

    @abstractmethod
    async def prepare(self) -> None:
        """Bring the database to this release's schema. Only StoreFailed is worth another try."""

    @abstractmethod
    def leadership(self) -> AbstractAsyncContextManager[int]:
        """Waits to become the only scheduler whose commits succeed. Gives its epoch, which only rises."""

    @abstractmethod
    async def commit(self, writes: Sequence[Write]) -> None:
        """Write durably, all or nothing, as the leader. With no writes, only confirm being the leader."""

    @abstractmethod
    async def write(self, writes: Sequence[Write]) -> None:
        """Write durably, all or nothing, from any replica: for rows that the core does not own."""

    @abstractmethod
    def snapshot(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """A connection whose reads all see the same moment, and hold up no writer."""

    async def scrub(self) -> None:  # noqa: B027  # A server's own vacuum sees to its files.
        """Remove what deleted and rewritten rows have left in the database's files. For the leader only."""

    @abstractmethod
    async def write_bulk(self, writes: Sequence[Write], size: int, *, is_modest: bool = False) -> None:
        """Write `size` bytes of a log or an artifact, unless dispatch needs the room. Raises StoreFull.

        A task that has stored little `is_modest`, and may take some of what is kept free.
        """

    @abstractmethod
    async def reclaim(self, table: Table) -> None:
        """Give the disk back the room of a table's deleted rows."""

    def reserved(self) -> Self:
        """The same store through a connection of its own, so that the leader never queues behind readers."""
        twin = copy(self)
        twin.engine = self._reserved_engine
        return twin

    async def close(self) -> None:
        await self.engine.dispose()
        await self._reserved_engine.dispose()

    async def rows(self, query: Executable, **parameters: Any) -> Sequence[Any]:
        self.reads_waiting += 1
        try:
            with self.translating():
                return await self._read(query, parameters)
        finally:
            self.reads_waiting -= 1

    async def _read(self, query: Executable, parameters: dict[str, Any]) -> Sequence[Any]:
        async with asyncio.timeout(self.read_seconds), self.engine.connect() as connection:
            return (await connection.execute(query, parameters)).all()

    async def value(self, query: Executable, **parameters: Any) -> Any:
        rows = await self.rows(query, **parameters)
        return rows[0][0] if rows else None

    async def rows_among(self, query: Callable[[list[T]], Executable], wanted: Collection[T]) -> list[Any]:
        """The rows of a query that takes a list of any length."""
        every, found = list(wanted), list[Any]()
        for start in range(0, len(every), _MOST_PARAMETERS):
            found += await self.rows(query(every[start : start + _MOST_PARAMETERS]))
        return found

    async def batches(self, query: Executable, size: int) -> AsyncIterator[Sequence[Row]]:
        with self.translating():
            async with self.snapshot() as connection:
                async with asyncio.timeout(self.read_seconds):
                    result = await connection.stream(query)
                while True:
                    async with asyncio.timeout(self.read_seconds):
                        batch = await result.fetchmany(size)
                    if not batch:
                        return
                    yield batch

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except self.failures as error:
            cause = getattr(error, "orig", None) or error
            # Class 22 is SQL's "data exception". Trying again would not help.
            if isinstance(cause, OverflowError) or str(getattr(cause, "sqlstate", "")).startswith("22"):
                raise invalid("The request holds a NUL or too large a number: take it out") from error
            is_full = getattr(cause, "sqlstate", "") == _DISK_FULL
            raise (StoreFull if is_full else StoreFailed)(cause) from error
