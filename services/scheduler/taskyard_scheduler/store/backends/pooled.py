"""Connections through a pooler such as PgBouncer, which may run each transaction in another session.

So nothing may outlast a transaction: each makes its own settings, and no statement has a name.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg


async def is_pooled(connection: Any) -> bool:
    """A pooler makes up the process id that it gives a client. The question prepares no statement."""
    answer: str = await connection.execute(
        f"SELECT WHERE pg_backend_pid() <> {connection.get_server_pid():d}"
    )
    return answer == "SELECT 1"


class PooledConnection(asyncpg.Connection):  # type: ignore[misc]
    """Open it with no statement cache, and then give it `configure`."""

    # The statement that starts each transaction.
    configure = ""

    @asynccontextmanager
    async def one_session(self, first: str = "") -> AsyncIterator[None]:
        """A transaction, unless one is open."""
        if self.is_in_transaction():
            yield
            return
        try:
            await self.execute(f"BEGIN; {self.configure}; {first}")
            yield
            await self.execute("COMMIT")
        except asyncpg.PostgresError:
            if not self.is_closed():
                await self.execute("ROLLBACK")
            raise
        except BaseException:
            self.terminate()
            raise

    async def fetchrow(self, sql: str, *arguments: Any) -> Any:
        async with self.one_session():
            return await super().fetchrow(sql, *arguments)

    async def prepare(self, sql: str, name: str | None = None) -> "_Statement":
        async with self.one_session():
            return _Statement(self, await self.prepare_unnamed(sql))

    async def prepare_unnamed(self, sql: str) -> Any:
        return await super().prepare(sql, name="")


class _Statement:
    """What SQLAlchemy uses of a prepared statement. asyncpg sends an unnamed one's text with each fetch."""

    def __init__(self, connection: PooledConnection, unnamed: Any) -> None:
        self._connection, self._unnamed = connection, unnamed
        self.get_attributes, self.get_statusmsg = unnamed.get_attributes, unnamed.get_statusmsg

    async def fetch(self, *arguments: Any) -> Any:
        async with self._connection.one_session():
            return await self._unnamed.fetch(*arguments)

    async def cursor(self, *arguments: Any) -> Any:
        fresh = await self._connection.prepare_unnamed(self._unnamed.get_query())
        return await fresh.cursor(*arguments)
