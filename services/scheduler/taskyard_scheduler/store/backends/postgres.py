"""The PostgreSQL store: any number of schedulers, of which one leads."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any

import asyncpg
from sqlalchemy import Table, event, select, update
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from taskyard.errors import failed_precondition, invalid
from taskyard_scheduler.store.backends.election import FAILURES, LOCK_CLASS, Election
from taskyard_scheduler.store.backends.pooled import PooledConnection, is_pooled
from taskyard_scheduler.store.backends.postgres_room import Room
from taskyard_scheduler.store.backends.postgres_sql import MOST_STATEMENTS, bulk
from taskyard_scheduler.store.backends.postgres_url import bad_url, read_url
from taskyard_scheduler.store.base import Store, StoreFailed
from taskyard_scheduler.store.migrate import is_current, migrate
from taskyard_scheduler.store.schema import documents, leader, metadata
from taskyard_scheduler.store.writes import Write

_WRITE_SECONDS = 10
_VACUUM_SECONDS = 120
_CONCURRENT_WRITES = 3

_SESSION = {
    "jit": "off",
    "idle_in_transaction_session_timeout": "60s",
    "tcp_keepalives_idle": "30",
    # Taskyard has deadlines of its own, which grow with a batch. A host's would depose the leader.
    "statement_timeout": "0",
    "lock_timeout": "0",
}
_DURABLE = """
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', {}) END
"""
# Tables grow a thousandfold between two analyses, so reads are planned afresh each time.
_READING = {"plan_cache_mode": "force_custom_plan", "enable_seqscan": "off"}
# The leader's statements keep one plan, and must reach every row through an index.
_LEADING = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "enable_bitmapscan": "off"}

# Authorisation, an unknown database, schema or parameter, and a missing privilege.
_MISCONFIGURED = ("28", "3D", "3F", "42501", "42704", "42P07")


class PostgresStore(Store):
    failures = (*Store.failures, *FAILURES)
    read_seconds = 15

    def __init__(self, url: str) -> None:
        self._address = read_url(url)
        self._pooled = False
        self._election = Election(partial(self._connect, _LEADING))
        # Fewer than the pool holds, so that logs and uploads leave room for reads.
        self._writers = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._room = Room(partial(self._transaction, "READ COMMITTED"))
        super().__init__(self._new_engine)

    async def prepare(self) -> None:
        try:
            with self.translating():
                async with asyncio.timeout(self.read_seconds), self.engine.connect() as connection:
                    if await connection.run_sync(is_current):
                        return
                async with self._transaction("READ COMMITTED") as connection:
                    await connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({LOCK_CLASS})")
                    await connection.run_sync(migrate)
        except StoreFailed as failure:
            cause = failure.__cause__
            while cause is not None and not isinstance(cause, asyncpg.PostgresError):
                cause = cause.__cause__
            if cause is not None and cause.sqlstate.startswith(_MISCONFIGURED):
                raise failed_precondition(
                    f"PostgreSQL refuses ({cause.message}): fix the setting `database`"
                ) from None
            raise

    def leadership(self) -> AbstractAsyncContextManager[int]:
        return self._election.won()

    async def commit(self, writes: Sequence[Write]) -> None:
        await self._election.commit(writes)

    async def write(self, writes: Sequence[Write]) -> None:
        async with self._writers:
            sql, arguments, seconds = bulk(writes)
            with self.translating():
                async with asyncio.timeout(_WRITE_SECONDS + seconds), self.engine.connect() as connection:
                    await connection.exec_driver_sql(sql, tuple(arguments))

    async def write_bulk(self, writes: Sequence[Write], size: int, *, is_modest: bool = False) -> None:
        with self.translating():
            await self._room.write(partial(self.write, writes), size, is_modest)

    async def reclaim(self, table: Table) -> None:
        with self.translating():
            async with asyncio.timeout(_VACUUM_SECONDS), self.engine.connect() as connection:
                await connection.exec_driver_sql(f"VACUUM {table.name}")
        self._room.freed()

    async def fill(self, writes: AsyncIterator[Write]) -> None:
        """Load an empty database, all or nothing."""
        with self.translating():
            async with self._transaction("READ COMMITTED") as connection:
                # Holds off any scheduler until the end, and deposes one that has begun with nothing.
                await connection.execute(update(leader).values(epoch=leader.c.epoch + 1))
                if await connection.scalar(select(documents.c.key).limit(1)) is not None:
                    raise failed_precondition(
                        "That database is in use already: make an empty one with `createdb`"
                    )
                async for write in writes:
                    sql, arguments, _ = bulk([write])
                    await connection.exec_driver_sql(sql, tuple(arguments))
                await connection.exec_driver_sql(f"ANALYZE {', '.join(metadata.tables)}")

    def snapshot(self) -> AbstractAsyncContextManager[AsyncConnection]:
        return self._transaction("REPEATABLE READ")

    @asynccontextmanager
    async def _transaction(self, isolation: str) -> AsyncIterator[AsyncConnection]:
        async with self.engine.connect() as connection:
            await connection.execution_options(isolation_level=isolation)
            driver = (await connection.get_raw_connection()).driver_connection
            if type(driver) is PooledConnection:  # To isinstance, asyncpg's classes are all alike.
                async with asyncio.timeout(self.read_seconds):
                    await connection.exec_driver_sql(driver.configure)
            yield connection
            async with asyncio.timeout(self.read_seconds):
                await connection.commit()

    def _new_engine(self, size: int) -> AsyncEngine:
        engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=partial(self._connect, _READING),
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            pool_size=size,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(engine.sync_engine, "checkout", _discard_if_closed)
        return engine

    async def _connect(self, settings: dict[str, str]) -> Any:
        connection = None
        try:
            async with asyncio.timeout(self._address.connect_seconds):
                if not self._pooled:
                    connection = await self._open(statement_cache_size=MOST_STATEMENTS)
                    if await is_pooled(connection):
                        self._pooled = True
                        await connection.close()
                    else:
                        await connection.execute(_configuring(connection, settings, local=False))
                if connection is None or connection.is_closed():
                    connection = await self._open(statement_cache_size=0, connection_class=PooledConnection)
                    connection.configure = _configuring(connection, settings, local=True)
        except BaseException as error:
            if connection is not None:
                connection.terminate()
            if isinstance(error, FileNotFoundError):
                raise StoreFailed("a certificate, key or socket that its URL names is missing") from error
            if isinstance(error, asyncpg.ClientConfigurationError) and "root certificate" in str(error):
                raise invalid(
                    "The setting `database` asks to check the server's certificate, and names no CA: "
                    "add &sslrootcert=FILE"
                ) from None
            if isinstance(error, ssl.SSLCertVerificationError):
                raise StoreFailed(
                    f"its certificate is refused: {error.verify_message}; name its CA with sslrootcert=FILE"
                ) from error
            if isinstance(error, ConnectionError) and "rejected SSL" in str(error):
                raise StoreFailed(
                    "it rejected SSL: turn TLS on there, or on a network that you trust add sslmode=disable"
                ) from error
            if isinstance(error, ValueError) and not isinstance(error, OSError):  # It may quote the URL.
                raise bad_url() from None
            if isinstance(error, FAILURES):
                raise StoreFailed(error) from error
            raise
        if connection.get_settings().server_encoding != "UTF8":
            connection.terminate()
            raise failed_precondition(
                "The database's encoding is not UTF8: make one with `createdb -E UTF8 -T template0`"
            )
        return connection

    async def _open(self, **options: Any) -> Any:
        return await asyncpg.connect(
            self._address.url,
            ssl=self._address.tls,
            timeout=self._address.connect_seconds,
            server_settings={"application_name": "taskyard"},
            max_cached_statement_lifetime=0,
            **options,
        )


def _configuring(connection: Any, settings: dict[str, str], local: bool) -> str:
    """One statement that makes the settings: for the session, or if `local` for the transaction."""
    settings = _SESSION | settings
    if connection.get_server_version().major >= 17:
        settings["transaction_timeout"] = "0"
    calls = (f"set_config('{name}', '{value}', {local})" for name, value in settings.items())
    return f"SELECT {', '.join(calls)}, {_DURABLE.format(local)}"


def _discard_if_closed(connection: Any, *_: object) -> None:
    """After a restart of the server, this spares a failed read and costs no round trip."""
    if connection.driver_connection.is_closed():
        raise DisconnectionError
