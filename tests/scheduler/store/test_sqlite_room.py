"""Room in SQLite is freed whole, even beside a slow reader or other uploads."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from taskyard.errors import TaskyardError
from taskyard.v1.artifact_service_pb2 import Artifact
from taskyard_scheduler.store.artifacts.blobs import DatabaseBlobs
from taskyard_scheduler.store.artifacts.index import Artifacts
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


async def test_a_run_whose_files_do_not_fit_keeps_none_of_those_that_end_later(tmp_path):
    with small_disk(tmp_path / "disk", "48m") as disk:
        store = SqliteStore(disk / "taskyard.db")
        artifacts = Artifacts(store, DatabaseBlobs(store))
        begun, go_on = asyncio.Event(), asyncio.Event()

        async def slowly():
            yield os.urandom(MIB)
            begun.set()
            await go_on.wait()
            async for chunk in chunks(3):
                yield chunk

        def save(name, content, run=1):
            artifact = Artifact(id=name, name=name, run=run, kind="ARTIFACT_KIND_FILE")
            return artifacts.save(artifact, "default", 1, content)

        try:
            await save("earlier", chunks(3))
            slow = asyncio.create_task(save("slow", slowly()))
            await begun.wait()
            for upload in (save("large", chunks(60)), slow, save("later", chunks(3))):
                with pytest.raises(TaskyardError, match="no room for"):
                    await upload
                go_on.set()
            assert not await artifacts.of_run(1, 1)
            assert shutil.disk_usage(disk).used < 2 * MIB
            await save("again", chunks(3), run=2)
        finally:
            await store.close()
