"""Keeps logs and artifacts from taking the last of PostgreSQL's disk.

A server that cannot start a new segment of its write-ahead log stops, and VACUUM needs room to give any
back. No query tells how much is free, so a temporary table is grown to find out, and then dropped.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from taskyard._support.limits import MIB
from taskyard_scheduler.store.base import StoreFull

log = structlog.get_logger()

# One segment, and a little for dispatch and for tasks that store little.
_RESERVE, _FOR_THE_MODEST = 22 * MIB, 2 * MIB
_PROBED = 86 * MIB
_PROBE_SECONDS = 30
_REFUSAL_SECONDS = 30
_MAY_PROBE = "SELECT has_database_privilege(current_database(), 'TEMP')"
# Each row takes a page of 8 KiB. The table must be on the database's disk, not on a scratch one.
_PROBE = f"""
DO $$ BEGIN
    SET LOCAL temp_tablespaces = '';
    CREATE TEMP TABLE room (filler char(800)) WITH (fillfactor = 10) ON COMMIT DROP;
    BEGIN
        INSERT INTO room SELECT '' FROM generate_series(1, {_PROBED // 8192});
    EXCEPTION WHEN disk_full THEN
    END;
END $$
"""


class Room:
    def __init__(self, transaction: Callable[[], AbstractAsyncContextManager[AsyncConnection]]) -> None:
        self._transaction = transaction
        # What may be written before the next probe.
        self._credit = MIB
        self._refusing_until = 0.0
        self._has_warned = False
        self._turn, self._idle, self._writing = asyncio.Lock(), asyncio.Event(), 0
        self._idle.set()

    async def write(self, write: Callable[[], Awaitable[None]], size: int, is_modest: bool) -> None:
        async with self._turn:
            needed = size - _FOR_THE_MODEST * is_modest
            if needed > self._credit and time.monotonic() >= self._refusing_until:
                await self._idle.wait()  # A write during the probe could find the disk full.
                self._credit = (await self._free() - _RESERVE) // 2  # Each byte also goes into the log.
                if size > self._credit:
                    self._refusing_until = time.monotonic() + _REFUSAL_SECONDS
            if needed > self._credit:
                raise StoreFull("its disk is nearly full")
            self._credit -= size
        self._writing += 1
        self._idle.clear()
        try:
            await write()
        finally:
            self._writing -= 1
            if not self._writing:
                self._idle.set()

    def freed(self) -> None:
        self._refusing_until = 0.0

    async def _free(self) -> int:
        async with asyncio.timeout(_PROBE_SECONDS), self._transaction() as connection:
            if not (await connection.exec_driver_sql(_MAY_PROBE)).scalar():
                if not self._has_warned:
                    self._has_warned = True
                    log.warning("cannot keep the database's disk from filling: grant TEMP on the database")
                return _PROBED
            await connection.exec_driver_sql(_PROBE)
            return int((await connection.exec_driver_sql("SELECT pg_relation_size('room')")).scalar_one())
