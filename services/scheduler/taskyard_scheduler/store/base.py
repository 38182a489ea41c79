"""What a store must do. Reads are SQLAlchemy queries, written once; each store has its own bulk writes."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, TypeVar

from sqlalchemy import Executable
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine

from taskyard.errors import Code, TaskyardError
from taskyard_scheduler.core.record import Row
from taskyard_scheduler.store.writes import Write

T = TypeVar("T")

# Both databases take at most about 32,000 parameters in a statement.
_MOST_PARAMETERS = 10_000


class StoreFailed(TaskyardError):
    """The database did not answer. A write may or may not have happened."""

    def __init__(self, cause: object) -> None:
        first_line = str(cause).partition("\n")[0]
        message = f"The database is not available ({first_line}): try again when it is back"
        super().__init__(Code.UNAVAILABLE, message, reason="DATABASE_UNAVAILABLE", retry_after=0.5)


class Store(ABC):
    def __init__(self, engine: AsyncEngine) -> None:
        self.engine = engine

    @abstractmethod
    def leadership(self) -> AbstractAsyncContextManager[None]:
        """Waits to become the only scheduler whose commits succeed, and stays so within the block."""

    @abstractmethod
    async def commit(self, writes: Sequence[Write]) -> None:
        """Write durably, all or nothing, as the leader. With no writes, only confirm being the leader."""

    @abstractmethod
    async def write(self, writes: Sequence[Write]) -> None:
        """Write durably, all or nothing, from any replica: for rows that the core does not own."""

    async def close(self) -> None:
        await self.engine.dispose()

    async def rows(self, query: Executable, **parameters: Any) -> Sequence[Any]:
        with _reading():
            async with self.engine.connect() as connection:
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
        with _reading():
            async with self.engine.connect() as connection:
                async for batch in (await connection.stream(query)).partitions(size):
                    yield batch


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        raise StoreFailed(getattr(error, "orig", None) or error) from error
