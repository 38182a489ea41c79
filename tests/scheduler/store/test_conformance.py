"""What both stores must do alike."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, select, text

from taskyard.errors import TaskyardError
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.opening import sqlite_path
from taskyard_scheduler.store.schema import documents, metadata, specs
from taskyard_scheduler.store.writes import DELETED_DOCUMENTS, Mode, Statement, every_column
from tests.support.stores import open_store

pytestmark = pytest.mark.both_stores

INSERT = every_column(Mode.INSERT, specs)
UPDATE = Statement(Mode.UPDATE, specs, ("title", "brief", "seq"), optional=("brief",))
SAVE = every_column(Mode.UPSERT, documents)


async def test_the_migrations_give_the_declared_schema(store):
    async with store.snapshot() as connection:
        found = await connection.run_sync(
            lambda each: compare_metadata(MigrationContext.configure(each), metadata)
        )
    assert found == []


async def test_each_kind_of_write(store):
    every_byte = bytes(range(256))
    await store.commit(
        [
            (INSERT, [(1, "a", b"kept", every_byte), (2, "b", b"old", b""), (2**40, "{NULL}", None, b"")]),
            (
                SAVE,
                [("k", "a", True, None, b"1"), ("k", "b", True, None, b"2"), ("j", "b", True, None, b"3")],
            ),
        ]
    )
    await store.commit(
        [
            (UPDATE, [("é", None, 1), ("", b"", 2), ("absent", None, 3)]),
            (SAVE, [("k", "a", False, 1.25, b"4")]),
            (DELETED_DOCUMENTS, [("k", "b")]),
        ]
    )
    assert await store.rows(select(specs).order_by(specs.c.seq)) == [
        (1, "é", b"kept", every_byte),
        (2, "", b"", b""),
        (2**40, "{NULL}", None, b""),
    ]
    assert set(await store.rows(select(documents))) == {
        ("k", "a", False, 1.25, b"4"),
        ("j", "b", True, None, b"3"),
    }


async def test_a_commit_that_fails_writes_nothing(store):
    await store.commit([(INSERT, [(1, "", None, b"")])])
    with pytest.raises(StoreFailed):
        await store.commit([(SAVE, [("k", "a", True, None, b"")]), (INSERT, [(1, "", None, b"")])])
    assert await store.rows(select(documents)) == []


async def test_a_long_read_sees_one_moment_and_holds_up_no_commit(store):
    await store.commit([(INSERT, [(seq, "", None, b"") for seq in range(300)])])
    seen = 0
    async for rows in store.batches(select(specs.c.seq), 100):
        seen += len(rows)
        await store.commit([(INSERT, [(1000 + seen, "", None, b"")])])
    assert seen == 300


async def test_a_database_from_a_newer_release_is_refused(new_database, store_name, request):
    database = new_database()
    await (await open_store(database)).close()
    statement = "UPDATE alembic_version SET version_num = '9999'"
    if store_name == "postgres":
        request.getfixturevalue("postgres").sql(statement, database)
    else:
        with create_engine(f"sqlite:///{sqlite_path(database)}").begin() as connection:
            connection.execute(text(statement))
    with pytest.raises(TaskyardError, match=r"format 9999, from a newer release.*upgrade Taskyard"):
        await open_store(database)
