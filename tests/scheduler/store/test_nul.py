"""NUL, which PostgreSQL's text cannot hold, through a running yard on each store."""

import pytest

from taskyard import TaskSpec
from taskyard.errors import Code, TaskyardError
from taskyard.v1.log_pb2 import LogEntry
from taskyard.v1.node_service_pb2 import AppendLogsRequest, LogChunk
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED, Failure, Result
from taskyard.v1.task_service_pb2 import TaskFilter
from tests.support.played_node import PlayedNode

pytestmark = pytest.mark.both_stores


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
