"""What fills the database's disk fails its own task, and the rest go on."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import pytest

from taskyard import TaskSpec
from tests.node.helpers import completed, failed, log_text, running_node, script, shell_config
from tests.support.exhaustible import fill, small_disk
from tests.support.postgres import Postgres
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

MIB = 2**20


@pytest.fixture
def small_database(store_name):
    with tempfile.TemporaryDirectory(dir="/tmp") as name, small_disk(Path(name), "48m") as disk:
        if store_name == "sqlite":
            yield f"sqlite:///{disk}/taskyard.db", disk
            return
        with Postgres() as server:
            os.chown(disk, server.data.stat().st_uid, -1)
            server.sql(f"CREATE TABLESPACE small LOCATION '{disk}'")
            server.sql("CREATE DATABASE small TABLESPACE small")
            yield server.url("small"), disk


async def has_no_files(client, task):
    return not [each async for each in client.artifacts(task.id)]


@pytest.mark.both_stores
async def test_an_artifact_or_a_log_that_does_not_fit_fails_only_its_task(
    new_yard, small_database, tmp_path, store_name
):
    database, disk = small_database
    yard = new_yard(database=database).start()
    async with (
        running_node(yard, shell_config(tmp_path)) as (_, client),
        Tenant(yard) as neighbour,
        neighbour.client() as others,
    ):
        waiting = await others.submit(TaskSpec(executor="nowhere", prompt="wait"))
        fill(disk, leaving=(14 if store_name == "sqlite" else 30) * MIB)  # About 8 MiB beyond the reserve.
        freed = shutil.disk_usage(disk).free - (2 if store_name == "sqlite" else 5) * MIB
        for text, cause in {
            "head -c 16000000 /dev/urandom > $TASKYARD_ARTIFACTS/big": "no room for",
            "cd $TASKYARD_ARTIFACTS; head -c 16000000 /dev/urandom | split -b 900000": "no room for",
            "head -c 12000000 /dev/urandom | base64 >&2": "Its log filled",
        }.items():
            task = await failed(client, script(text, max_attempts=3), "LIMIT_EXCEEDED")
            assert cause in task.failure.message
            assert task.runs == 1
            await eventually(partial(has_no_files, client, task), "its files to be deleted")
            assert len(await log_text(client, task)) < 1000
            await eventually(lambda: shutil.disk_usage(disk).free > freed, "the room to be freed")
        await others.cancel(waiting.id)
        text = "echo hello; head -c 1100000 /dev/urandom > $TASKYARD_ARTIFACTS/fits"
        assert "hello" in await log_text(client, await completed(client, script(text)))


async def test_an_upload_that_cannot_end_does_not_outlive_the_timeout(new_yard, tmp_path):
    with small_disk(tmp_path / "disk", "32m") as disk:
        yard = new_yard(database=f"sqlite:///{disk}/taskyard.db").start()
        config = shell_config(tmp_path, extra="[limits]\nwrap_up_seconds = 1")
        async with running_node(yard, config) as (_, client):
            fill(disk, leaving=MIB)
            spec = script("echo small > $TASKYARD_ARTIFACTS/small", timeout={"seconds": 3})
            assert "were not stored" in (await failed(client, spec, "TIMEOUT")).failure.message
