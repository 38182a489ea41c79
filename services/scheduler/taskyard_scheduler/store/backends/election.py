"""Who leads, among the schedulers of one PostgreSQL database.

Safety rests on the one row of `leader`: taking over raises its epoch, and every commit is conditional
on the epoch. The rest only decides when to take over, and needs no agreement between clocks.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any

import asyncpg
import structlog

from taskyard_scheduler.store.backends.pooled import PooledConnection
from taskyard_scheduler.store.backends.postgres_sql import FENCE, bulk
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.migrate import refuse_newer
from taskyard_scheduler.store.writes import Write

log = structlog.get_logger()

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
LOCK_CLASS = 0x59415244  # "YARD"

# Every commit is a beat. A leader with nothing to commit beats this often, and trusts a beat twice as long.
_BEAT_SECONDS = 1.5
# A standby takes over when it has seen no beat for so long.
_SILENCE_SECONDS = 6.0
_ANSWER_SECONDS = 4.0
# Counted from when a late answer is noticed, since a long batch may have kept this process from reading it.
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.2

# The leader's session holds an advisory lock named for its epoch, so its death shows at once. The lock
# is looked at and never tried, because a pooler may run the standby in the very session that has it.
_LOCK = f"""
    locktype = 'advisory' AND classid = {LOCK_CLASS} AND objid = (epoch % 2147483647)::oid AND objsubid = 2
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_LOOK = f"""
    SELECT epoch, beat, EXISTS (SELECT FROM pg_locks WHERE {_LOCK}), (SELECT version_num FROM alembic_version)
    FROM leader WHERE id = 1
"""
# A link that stalled within the last bytes of a commit leaves the row locked.
_EVICT = f"""
    SELECT count(pg_terminate_backend(pid)) FROM leader, pg_locks JOIN pg_stat_activity USING (pid)
    WHERE id = 1 AND epoch = $1 AND beat = $2 AND wait_event = 'ClientRead' AND {_LOCK}
"""
_TAKE = "UPDATE leader SET epoch = epoch + 1 WHERE id = 1 AND epoch = $1 AND beat = $2 RETURNING epoch"
_TAKE_AND_LOCK = f"{_TAKE}, pg_try_advisory_lock_shared({LOCK_CLASS}, (epoch % 2147483647)::int)"
# Behind a pooler the leader has no session, so a transaction that it keeps open holds the lock. That one is
# begun in plain text, which leaves it no snapshot to hold back vacuuming.
_HOLD = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED; {{configure}}; SET LOCAL idle_in_transaction_session_timeout = 0;
    SELECT pg_try_advisory_xact_lock_shared({LOCK_CLASS}, ({{epoch}} % 2147483647)::int)
"""
# There the row also stays locked until the leader says COMMIT, so _EVICT must find those transactions too.
_MARK = f"""
    SELECT pg_try_advisory_xact_lock_shared({LOCK_CLASS}, (epoch % 2147483647)::int) FROM leader WHERE id = 1
"""
# A beat that a crash loses does no harm, so it spares the disk a flush.
_BEAT = f"{FENCE}, set_config('synchronous_commit', 'off', true)"


@asynccontextmanager
async def _answered_within(seconds: float) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as limit:
        late = loop.call_later(seconds, lambda: limit.reschedule(loop.time() + _GRACE_SECONDS))
        try:
            yield
        finally:
            late.cancel()


class Election:
    def __init__(self, connect: Callable[[], Awaitable[Any]]) -> None:
        self._connect = connect
        self._connection: Any = None
        self._holder: Any = None  # Behind a pooler, the connection of _HOLD.
        self._turn = asyncio.Lock()
        self._epoch = -1
        self._confirmed_at = 0.0
        self._lost: StoreFailed | None = StoreFailed("this scheduler does not lead")

    @asynccontextmanager
    async def won(self) -> AsyncIterator[int]:
        self._connection, self._lost = await self._connect(), None
        try:
            await self._campaign()
            beating = asyncio.create_task(self._beat())
            try:
                yield self._epoch
            finally:
                beating.cancel()
        finally:
            self._lose("this scheduler has stepped down")

    async def commit(self, writes: Sequence[Write]) -> None:
        if writes:
            sql, arguments, seconds = bulk(writes, self._epoch)
            await self._fenced(sql, *arguments, seconds=seconds)
        elif self._connection.is_closed() or self._age() > 2 * _BEAT_SECONDS:
            await self._fenced(_BEAT, self._epoch)

    async def _campaign(self) -> None:
        seen, seen_at, announced = None, 0.0, False
        while True:
            epoch, beat, alive, revision = await self._ask(_LOOK)
            refuse_newer(revision)
            # This scheduler need not wait for its own earlier spell to fall silent.
            taken = alive and epoch != self._epoch
            if taken and not announced:
                log.info("standing by")
                announced = True
            if (epoch, beat) != seen:
                seen, seen_at = (epoch, beat), time.monotonic()
            if not taken or time.monotonic() - seen_at > _SILENCE_SECONDS:
                if alive:
                    await self._ask(_EVICT, epoch, beat)
                asked_at = time.monotonic()
                if won := await self._take(epoch, beat):
                    self._epoch, self._confirmed_at = won["epoch"], asked_at
                    return
            await asyncio.sleep(_POLL_SECONDS)

    async def _take(self, epoch: int, beat: int) -> Any:
        if type(self._connection) is not PooledConnection:
            return await self._ask(_TAKE_AND_LOCK, epoch, beat)
        self._holder = await self._connect()
        async with self._asking():
            await self._holder.execute(_HOLD.format(configure=self._holder.configure, epoch=epoch + 1))
        if not (won := await self._ask(_TAKE, epoch, beat)):
            self._holder.terminate()
        return won

    async def _beat(self) -> None:
        """Apart from the leader's loop, so that loading a large backlog does not look like silence."""
        with suppress(StoreFailed):  # The next commit raises it.
            while True:
                await asyncio.sleep(max(_BEAT_SECONDS - self._age(), 0.01))
                if self._age() >= _BEAT_SECONDS:
                    await self._fenced(_BEAT, self._epoch)
                if self._holder is not None:  # A pooler may end a transaction that stays idle.
                    async with self._asking():
                        await self._holder.execute("SELECT")

    def _age(self) -> float:
        return time.monotonic() - self._confirmed_at

    async def _fenced(self, sql: str, *arguments: Any, seconds: float = 0) -> None:
        async with self._turn:
            asked_at = time.monotonic()
            answer = await self._ask(sql, *arguments, seconds=seconds)
            if not (answer and answer[0]):
                raise self._lose("another scheduler has taken over")
            self._confirmed_at = asked_at

    async def _ask(self, sql: str, *arguments: Any, seconds: float = 0) -> Any:
        async with self._asking(seconds):
            try:
                async with self._marked(sql):
                    return await self._connection.fetchrow(sql, *arguments)
            except asyncpg.InsufficientPrivilegeError:
                if sql is not _EVICT:
                    raise
                return None

    def _marked(self, sql: str) -> AbstractAsyncContextManager[None]:
        if self._holder is None or sql is _LOOK or sql is _EVICT:
            return nullcontext()
        marked: AbstractAsyncContextManager[None] = self._connection.one_session(_MARK)
        return marked

    @asynccontextmanager
    async def _asking(self, seconds: float = 0) -> AsyncIterator[None]:
        if self._lost:
            raise self._lost
        try:
            async with _answered_within(_ANSWER_SECONDS + seconds):
                yield
        except (asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            raise self._lose("the connection broke") from error
        except FAILURES as error:
            raise self._lose(error) from error

    def _lose(self, cause: object) -> StoreFailed:
        self._lost = self._lost or StoreFailed(cause)
        self._connection.terminate()
        if self._holder is not None:
            self._holder.terminate()
        return self._lost
