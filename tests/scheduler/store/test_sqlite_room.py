"""Freeing room in SQLite must need none, even while a slow reader holds the write-ahead log."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from taskyard_scheduler.store.artifacts.blobs import DatabaseBlobs
from taskyard_scheduler.store.backends.sqlite import SqliteStore
from taskyard_scheduler.store.base import StoreFull
from taskyard_scheduler.store.schema import artifact_chunks
from tests.support.exhaustible import small_disk

MIB = 2**20


async def chunks(count):
    for _ in range(count):
        yield os.urandom(MIB)


async def test_a_slow_reader_does_not_leave_the_disk_full_for_good(tmp_path):
    with small_disk(tmp_path / "disk", "48m") as disk:
        store = SqliteStore(disk / "taskyard.db")
        blobs = DatabaseBlobs(store)
        try:
            with closing(sqlite3.connect(disk / "taskyard.db", isolation_level=None)) as reader:
                reader.execute("BEGIN").execute("SELECT count(*) FROM tasks").fetchall()
                with pytest.raises(StoreFull):
                    await blobs.put("large", chunks(60))
                await blobs.delete(["large"])
                reclaiming = asyncio.create_task(store.reclaim(artifact_chunks))
                for _ in range(100):
                    await asyncio.sleep(0)
            await reclaiming
            assert shutil.disk_usage(disk).used < 2 * MIB
            await blobs.put("fits", chunks(10))
        finally:
            await store.close()
