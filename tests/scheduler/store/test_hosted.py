"""PostgreSQL as hosts provide it: behind PgBouncer, with timeouts, and with libpq's options in its URL."""

import asyncio
import subprocess
from contextlib import AsyncExitStack

import pytest
from sqlalchemy import select, text
from structlog.testing import capture_logs

from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from taskyard_scheduler.store.backends import election
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.schema import documents
from taskyard_scheduler.store.writes import Mode, every_column
from tests.support.calls import echo
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import Postgres
from tests.support.programs import need
from tests.support.waiting import PATIENCE, eventually
from tests.support.yard import free_address

KEYS = select(documents.c.key).order_by(documents.c.key)


@pytest.fixture(scope="module")
def pooler(postgres):
    with PgBouncer(postgres) as running:
        yield running


def saving(key):
    return [(every_column(Mode.UPSERT, documents), [("kind", key, True, None, b"")])]


async def test_schedulers_behind_pgbouncer_keep_one_leader_and_fail_over(pooler, new_yard):
    yard = new_yard(database=pooler.new_database())
    addresses = [free_address(), free_address()]
    first = yard.start_scheduler(scheduler_listen=addresses[0])
    await eventually(lambda: '"leading"' in first.output(), "a leader")
    second = yard.start_scheduler(scheduler_listen=addresses[1])
    yard.start_gateway(schedulers=",".join(addresses))
    yard.start_node('slots = 20\n[executors.echo]\nkind = "echo"')

    async def run(client, number):
        task = await client.submit(echo(idempotency_key=str(number), labels={"n": str(number)}))
        assert (await client.wait(task.id)).status == TASK_STATUS_COMPLETED

    async with yard.client() as client:
        await asyncio.gather(*(run(client, number) for number in range(40)))
        assert first.output().count('"leading"') == 1 and '"leading"' not in second.output()
        assert '"error"' not in first.output() + second.output()
        first.kill()
        await asyncio.gather(*(run(client, number) for number in range(40, 60)))
    assert second.output().count('"leading"') == 1


async def test_the_lead_shows_through_a_pooler_and_ends_with_its_leader(
    postgres, pooler, opened, monkeypatch
):
    monkeypatch.setattr(election, "_SILENCE_SECONDS", 1000)
    database = pooler.new_database()
    old, new = await opened(database), await opened(database.replace(pooler.address, postgres.address))
    async with AsyncExitStack() as stack, asyncio.timeout(PATIENCE):
        async with old.leadership() as epoch:
            standing_by = asyncio.create_task(stack.enter_async_context(new.leadership()))
            for number in range(20):
                await old.commit(saving(f"{number:02}"))
            assert not standing_by.done()
        assert await standing_by == epoch + 1
    assert sum([len(rows) async for rows in old.batches(KEYS, 3)]) == 20
    sessions = "SELECT current_setting('enable_seqscan'), (SELECT count(*) FROM pg_prepared_statements)"
    assert {postgres.sql(sessions, database) for _ in range(5)} == {"on|0"}


async def test_a_leader_frozen_before_its_commit_is_evicted_and_writes_nothing(pooler, opened, monkeypatch):
    monkeypatch.setattr(election, "_SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(election, "_ANSWER_SECONDS", PATIENCE)
    monkeypatch.setattr(election, "_BEAT_SECONDS", 1000)
    database = pooler.new_database()
    old, new = await opened(database), await opened(database)
    frozen, thawed = asyncio.Event(), asyncio.Event()
    async with old.leadership(), asyncio.timeout(30):  # Sooner than the server would end it.
        execute = old._election._connection.execute

        async def freezing(sql):
            if sql == "COMMIT":
                frozen.set()
                await thawed.wait()
            return await execute(sql)

        old._election._connection.execute = freezing
        late = asyncio.create_task(old.commit(saving("late")))
        await frozen.wait()
        async with new.leadership():
            thawed.set()
            with pytest.raises(StoreFailed):
                await late
    assert not await new.rows(KEYS)


@pytest.mark.parametrize("pooled", [False, True])
async def test_a_servers_timeouts_do_not_apply(postgres, pooler, opened, pooled):
    database = pooler.new_database() if pooled else postgres.new_database()
    name = database.rpartition("/")[2]
    postgres.sql(
        f"ALTER DATABASE {name} SET statement_timeout = 300; ALTER DATABASE {name} SET lock_timeout = 1"
    )
    store = await opened(database)
    postgres.sql(
        "SET statement_timeout = 0; SET lock_timeout = 0;"
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN PERFORM pg_sleep(0.4); RETURN NEW; END';"
        "CREATE TRIGGER slow BEFORE INSERT ON documents FOR EACH ROW EXECUTE FUNCTION slow()",
        postgres.url(name),
    )
    async with store.leadership():
        await store.commit(saving("leader"))
    await store.write(saving("replica"))
    slow = text("SELECT count(*) FROM documents, pg_sleep(0.4)")
    assert await store.value(slow) == 2
    assert [rows[0][0] async for rows in store.batches(slow, 1)] == [2]


async def test_options_that_only_tune_a_client_are_taken(postgres, opened):
    options = "connect_timeout=30&channel_binding=prefer&keepalives=1&gssencmode=disable&pgbouncer=true"
    store = await opened(f"{postgres.new_database()}?{options}&options=-c%20work_mem%3D5MB")
    assert await store.value(text("SHOW work_mem")) == "5MB"


async def test_a_server_elsewhere_is_checked_by_default_and_any_on_request(opened, monkeypatch):
    server = Postgres(ssl="on")
    certificate, key = server.folder / "server.crt", server.folder / "server.key"
    server.settings |= {"ssl_cert_file": certificate, "ssl_key_file": key}
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:127.1", "-keyout", key, "-out", certificate]
    subprocess.run(
        [need("openssl"), *request.split(), *names], check=True, capture_output=True, **server.as_owner
    )
    key.chmod(0o600)
    encrypted = text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    with server:
        store = await opened(f"{server.url()}?channel_binding=require&sslrootcert={certificate}")
        assert await store.value(encrypted)
        elsewhere = server.url().replace("127.0.0.1", "127.1")  # It looks like another machine.
        for options in (f"sslrootcert={certificate}", "sslmode=prefer"):
            assert await (await opened(f"{elsewhere}?{options}")).value(encrypted)
        asking = ("sslrootcert=system", "sslmode=require&channel_binding=require")
        for url in (elsewhere, *(f"{server.url()}?{options}" for options in asking)):
            with pytest.raises(TaskyardError, match=r"certificate .* sslrootcert=FILE"):
                await opened(url)
            with monkeypatch.context() as patch:
                patch.setenv("SSL_CERT_FILE", str(certificate))
                assert await (await opened(url)).value(encrypted)


@pytest.mark.parametrize("way", ["pooled", "no temporary tables"])
async def test_large_writes_go_on_where_the_probe_for_room_is_hindered(postgres, pooler, opened, way):
    database = pooler.new_database() if way == "pooled" else postgres.new_database()
    if way != "pooled":
        name = database.rpartition("/")[2]
        postgres.sql(f"CREATE ROLE {name} LOGIN; REVOKE TEMP ON DATABASE {name} FROM PUBLIC")
        postgres.sql(f"GRANT ALL ON SCHEMA public TO {name}", database)
        database = database.replace("postgres@", f"{name}@")
    store = await opened(database)
    with capture_logs() as logs:
        for key in "ab":  # Each is said to be large enough for a probe of its own.
            await store.write_bulk(saving(key), 20 * 2**20)
    assert await store.rows(KEYS) == [("a",), ("b",)]
    assert sum("grant TEMP" in each["event"] for each in logs) == (way != "pooled")
