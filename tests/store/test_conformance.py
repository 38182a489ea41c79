"""What both stores must do alike."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, select, text

from taskyard import TaskSpec
from taskyard.errors import Code, TaskyardError
from taskyard.v1.log_pb2 import LogEntry
from taskyard.v1.node_service_pb2 import AppendLogsRequest, LogChunk
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED, Failure, Result
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.opening import sqlite_path
from taskyard_scheduler.store.schema import documents, metadata, specs
from taskyard_scheduler.store.writes import DELETED_DOCUMENTS, Mode, Statement, every_column
from tests.api.played_node import PlayedNode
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


async def test_nul_is_kept_in_users_text(tenant, client):
    odd = "a\0b"
    specs = [TaskSpec(executor="played", prompt=prompt, max_attempts=1) for prompt in (odd, odd, "plain")]
    tasks = await client.submit_many(specs)
    _, channel = await client.gateways.connect()
    async with PlayedNode(channel, tenant) as node:
        good, bad, plain = [await node.take() for _ in tasks]
        chunk = LogChunk(task_id=good.task_id, attempt_token=good.attempt_token, entries=[LogEntry(text=odd)])
        await node.stub.AppendLogs(AppendLogsRequest(chunks=[chunk]), metadata=node.metadata)
        result = Result(output=odd, summary=odd, data={"struct_value": {odd: odd}})
        await node.finish(good, result=result)
        await node.finish(bad, failure=Failure(code=FAILURE_CODE_EXECUTOR_FAILED, message=odd))
        await node.finish(plain, result=Result(output="unharmed"))
    done, failed, other = [await client.wait(task.id) for task in tasks]
    assert (done.spec.prompt, done.result.output, done.result.data.struct_value[odd]) == (odd, odd, odd)
    assert (failed.failure.message, other.result.output) == (odd, "unharmed")
    assert [entry.text async for entry in client.logs(done.id)] == [odd]
    assert len([task async for task in client.list_tasks(TaskFilter(search="a b"))]) == 2


async def test_nul_in_any_name_is_kept_or_refused_and_harms_nobody_else(tenant, client):
    odd, leads = "a\0b", tenant.yard.scheduler.output().count('"leading"')
    names = [each.name for each in TaskSpec.DESCRIPTOR.fields if each.type == each.TYPE_STRING]
    wrong = [{name: [odd] if TaskSpec.DESCRIPTOR.fields_by_name[name].is_repeated else odd} for name in names]
    wrong += [{"labels": {odd: "x"}}, {"labels": {"x": odd}}]
    client.retry_for = 0

    async def listed(fields):
        return [task async for task in client.list_tasks(TaskFilter(**fields))]

    calls = [client.submit(TaskSpec(**{"executor": "none", "prompt": "x"} | fields)) for fields in wrong]
    calls += map(listed, [{"executor": odd}, {"node": odd}, *wrong[-2:]])
    for call in [*calls, client.get(odd), client.delete_schedule(odd), client.update_account(odd, 1)]:
        try:
            await call
        except TaskyardError as error:
            assert error.code in (Code.INVALID_ARGUMENT, Code.NOT_FOUND), error.message
    assert tenant.yard.scheduler.output().count('"leading"') == leads
