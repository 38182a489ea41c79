"""Backup, restore and the move to PostgreSQL."""

import asyncio
import os
import stat

import pytest
from sqlalchemy import select

from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from taskyard_scheduler.store.copying import back_up, restore
from taskyard_scheduler.store.schema import documents, specs
from taskyard_scheduler.store.writes import Mode, every_column
from tests.support.calls import echo


@pytest.mark.both_stores
async def test_a_backup_under_load_is_of_one_moment_and_never_overwrites(opened, new_database, tmp_path):
    database, file = new_database(), tmp_path / "my backup?.db"
    store = await opened(database)

    async def write(number):
        row, twin = (number, "é", None, os.urandom(500)), ("kind", str(number), True, 0.5, b"\0")
        await store.commit(
            [(every_column(Mode.INSERT, specs), [row]), (every_column(Mode.INSERT, documents), [twin])]
        )

    async with store.leadership():
        await write(0)
        backing, number = asyncio.create_task(asyncio.to_thread(asyncio.run, back_up(database, file))), 0
        while not backing.done():
            await write(number := number + 1)
            await asyncio.sleep(0.001)
        await backing
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and list(tmp_path.iterdir()) == [file]

    await restore(file, target := new_database())
    for refused in (back_up(database, file), restore(file, target), restore(file, database)):
        with pytest.raises(TaskyardError, match=r"exists|in use already|There is a database|is using"):
            await refused
    restored, ordered = await opened(target), select(specs).order_by(specs.c.seq)
    rows = await restored.rows(ordered)
    assert rows and rows == (await store.rows(ordered))[: len(rows)]
    assert {int(row.key) for row in await restored.rows(select(documents))} == {row.seq for row in rows}


async def test_a_file_that_is_not_a_whole_backup_is_refused(opened, tmp_path):
    await opened(database := str(tmp_path / "live.db"))
    await back_up(database, file := tmp_path / "backup.db")
    whole = file.read_bytes()
    for content in (b"", b"some text", whole[: len(whole) // 2]):
        file.write_bytes(content)
        with pytest.raises(TaskyardError, match="not a whole Taskyard backup"):
            await restore(file, str(tmp_path / "new.db"))
    assert not (tmp_path / "new.db").exists()


async def test_a_yard_goes_on_after_a_move_and_after_a_restore(new_yard, postgres, tmp_path):
    yard = new_yard(database=f"sqlite:///{tmp_path}/first.db").start()
    yard.start_node()
    (bundle := tmp_path / "bundle").write_bytes(os.urandom(1_500_000))
    async with yard.client() as client:
        done = await client.wait((await client.submit(echo("done"))).id)
        held = await client.submit(echo("held", approval=True, after=[done.id]))
        artifact, events = await client.upload(bundle), [event async for event in client.events()]

        async def carries_on():
            yard.scheduler.start()
            assert await client.get(done.id) == done
            assert [event async for event in client.events()] == events
            await client.download(artifact.id, tmp_path / "copy")
            assert (tmp_path / "copy").read_bytes() == bundle.read_bytes()

        url = postgres.new_database()
        yard.cli("backup", tmp_path / "early.db")
        for refused in (("move", url), ("restore", tmp_path / "early.db")):
            said = yard.cli(*refused, check=False).stderr
            assert "A scheduler is using" in said and "stop it" in said and "PostgreSQL" not in said
        yard.scheduler.stop()
        yard.cli("move", url)
        (tmp_path / "first.db").unlink()
        await carries_on()

        yard.cli("backup", tmp_path / "backup.db")
        await client.cancel(held.id)
        yard.scheduler.stop()
        yard.env["TASKYARD_DATABASE"] = yard.scheduler.env["TASKYARD_DATABASE"] = str(tmp_path / "second.db")
        yard.cli("restore", tmp_path / "backup.db")
        await carries_on()
        await client.approve(held.id)
        assert (await client.wait(held.id)).status == TASK_STATUS_COMPLETED
