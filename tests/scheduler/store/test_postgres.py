"""What is particular to PostgreSQL: election, fencing, plans and connecting."""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest
from sqlalchemy import select

from taskyard.errors import TaskyardError
from taskyard_scheduler.store.backends import election
from taskyard_scheduler.store.backends.postgres_sql import bulk
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.schema import documents, leader, specs
from taskyard_scheduler.store.writes import DELETED_DOCUMENTS, Mode, Statement, every_column
from tests.support.proxy import Proxy
from tests.support.stores import open_store
from tests.support.waiting import PATIENCE, eventually
from tests.support.yard import free_address

SAVE = every_column(Mode.UPSERT, documents)
INSERT = every_column(Mode.INSERT, specs)
UPDATE = Statement(Mode.UPDATE, specs, ("title", "seq"))


@pytest.fixture
def store_name():
    return "postgres"


def saving(*keys):
    return [(SAVE, [("kind", key, True, None, b"") for key in keys])]


async def keys(store):
    return [row.key for row in await store.rows(select(documents.c.key).order_by(documents.c.key))]


async def test_replicas_that_start_together_migrate_once_and_lead_in_turn(new_yard):
    yard = new_yard()
    schedulers = [yard.start_scheduler(wait=False, scheduler_listen=free_address()) for _ in range(3)]

    def said(event):
        return sum(f'"{event}"' in each.output() for each in schedulers)

    await eventually(lambda: said("leading") + said("standing by") == 3, "all to settle")
    assert (said("leading"), said("error")) == (1, 0)


async def test_a_deposed_leader_writes_nothing(postgres, opened):
    database = postgres.new_database()
    store = await opened(database)
    async with store.leadership():
        await store.commit([*saving("before"), (INSERT, [(1, "before", None, b"")])])
        postgres.sql("UPDATE leader SET epoch = epoch + 1", database)  # Its session and its lock live on.
        with pytest.raises(StoreFailed, match="taken over"):
            await store.commit(
                [*saving("after"), (UPDATE, [("after", 1)]), (DELETED_DOCUMENTS, [("kind", "before")])]
            )
        with pytest.raises(StoreFailed, match="taken over"):
            await store.commit([])
    assert await keys(store) == ["before"]
    assert await store.value(select(specs.c.title)) == "before"


async def test_a_commit_held_up_past_a_takeover_never_lands(postgres, opened, monkeypatch):
    monkeypatch.setattr(election, "_EVICT", "SELECT $1::bigint, $2::bigint")  # The epoch alone must do it.
    database = postgres.new_database()
    with Proxy(postgres.address) as proxy:
        old, new = await opened(database.replace(postgres.address, proxy.address)), await opened(database)
        async with old.leadership() as first:
            await old.commit(saving("early"))
            proxy.stall(down=False)
            late = asyncio.create_task(old.commit(saving("late")))
            async with new.leadership() as second:
                assert second == first + 1
                with pytest.raises(StoreFailed):
                    await late
                proxy.heal()
                locks = "SELECT count(*) FROM pg_locks, pg_database d WHERE d.oid = database AND datname = "
                locks += "current_database() AND locktype = 'advisory'"
                await eventually(lambda: postgres.sql(locks, database) == "1", "the old session to end")
                assert await keys(new) == ["early"]
        await old.close()


async def test_a_leader_that_fell_silent_holding_the_row_is_evicted(postgres, opened, monkeypatch):
    monkeypatch.setattr(election, "_SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(election, "_BEAT_SECONDS", 1000)
    database = postgres.new_database()
    old, new = await opened(database), await opened(database)
    async with AsyncExitStack() as stack, asyncio.timeout(PATIENCE):
        first = await stack.enter_async_context(old.leadership())
        await old._election._connection.execute("BEGIN; UPDATE leader SET beat = beat + 1")
        assert await stack.enter_async_context(new.leadership()) == first + 1


async def test_a_commit_outlasts_a_batch_that_blocks_the_loop(store, monkeypatch):
    monkeypatch.setattr(election, "_ANSWER_SECONDS", 0.1)
    monkeypatch.setattr(election, "_GRACE_SECONDS", PATIENCE)
    committing = asyncio.create_task(store.commit(saving("kept")))
    asyncio.get_running_loop().call_soon(time.sleep, 0.3)
    await committing
    assert await keys(store) == ["kept"]


async def test_commits_with_nothing_to_write_cost_no_write(store):
    before = await store.value(select(leader.c.beat))
    for _ in range(1000):
        await store.commit([])
    assert await store.value(select(leader.c.beat)) - before < 5


async def test_a_plan_made_for_a_small_table_goes_through_the_index(store):
    await store.commit([(INSERT, [(1, "", None, b"")]), *saving("a")])
    connection = store._election._connection
    await connection.execute("VACUUM ANALYZE specs, documents, leader")
    sql = bulk([(UPDATE, [("", 1)]), (DELETED_DOCUMENTS, [("kind", "a")])], epoch=1).sql
    await connection.execute(f"PREPARE probe AS {sql}")
    plan = [row[0] for row in await connection.fetch("EXPLAIN EXECUTE probe(1, '{}', '{}', '{}', '{}')")]
    scans = [
        place for place, line in enumerate(plan) if "Scan" in line and "CTE" not in line and " on " in line
    ]
    tables = [place for place in scans if " on excluded" not in plan[place]]
    assert len(tables) == 3 and all("Index Cond" in plan[place + 1] for place in tables), "\n".join(plan)


async def test_names_sort_by_their_bytes_and_commits_stay_durable_whatever_the_defaults(postgres, opened):
    postgres.sql("CREATE DATABASE english TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
    postgres.sql("ALTER DATABASE english SET synchronous_commit = off")
    store = await opened(postgres.url("english") + "?sslmode=prefer")
    async with store.leadership():
        await store.commit(saving("a", "B", "_c"))
        assert await store._election._connection.fetchval("SHOW synchronous_commit") == "on"
    assert await keys(store) == ["B", "_c", "a"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("nobody:hunter2@{address}/postgres", 'role "nobody" does not exist'),
        ("postgres:hunter2@{address}/absent", 'database "absent" does not exist'),
        ("postgres:hunter2@{address}/postgres?sslmode=require", "rejected SSL"),
        ("postgres:hunter2@127.1:{port}/postgres", "add sslmode=disable"),  # It looks like another machine.
        ("postgres:hunter2@{address}/postgres?sslmode=verify-full", "add &sslrootcert=FILE"),
        ("postgres:hunter2@{address}/postgres?sslmode=sometimes", "not a valid PostgreSQL URL"),
        ("postgres:hunter2@127.0.0.1:port/postgres", "not a valid PostgreSQL URL"),
        ("postgres:hunter2/x@{address}/postgres", "percent-encode"),
        ("postgres:x@hunter2@{address}/postgres", "percent-encode"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(postgres, url, cause):
    with pytest.raises(TaskyardError, match=cause) as raised:
        await open_store("postgresql://" + url.format(address=postgres.address, port=postgres.port))
    assert "hunter2" not in raised.value.message
