"""Lists, logs, dependencies and artifacts, with a node that the test plays."""

import asyncio
import time

import grpc
import pytest

from taskyard import Code, TaskSpec
from taskyard._support.limits import KIB, MIB
from taskyard._support.times import timestamp
from taskyard._transport import artifacts
from taskyard._transport.channels import bearer
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_CHECKPOINT, UploadArtifactRequest
from taskyard.v1.artifact_service_pb2_grpc import ArtifactServiceStub
from taskyard.v1.log_pb2 import LogEntry
from taskyard.v1.node_service_pb2 import (
    AppendLogsRequest,
    AttemptUpdate,
    ConnectRequest,
    ListDependenciesRequest,
    LogChunk,
)
from taskyard.v1.task_service_pb2 import ListTasksRequest, TaskFilter
from tests.support.played_node import PlayedNode
from tests.support.waiting import eventually


def spec(prompt="work", **fields):
    return TaskSpec(**{"executor": "played", "prompt": prompt, **fields})


@pytest.fixture
async def node(channel, tenant):
    async with PlayedNode(channel, tenant) as node:
        yield node


async def test_lists_filter_and_page(client, node):
    done = await client.submit(spec("Répare le Test 100%", labels={"team": "a", "kind": "bug"}))
    await node.finish(await node.take())
    dead = await client.submit(spec(labels={"team": "a"}, max_attempts=1))
    await node.finish(await node.take(), failure=tasks.Failure(message="no"))
    middle = timestamp(time.time())
    doomed, held, large = await client.submit_many(
        [spec(after=[dead.id]), spec(approval=True), spec("x" * MIB, executor="other")]
    )

    async def listed(**where):
        found = [task async for task in client.list_tasks(TaskFilter(**where), page_size=2)]
        assert [task.id async for task in client.export(TaskFilter(**where))] == [task.id for task in found][
            ::-1
        ]
        assert all(len(task.spec.prompt) <= 200 for task in found)
        return [task.id for task in found]

    assert await listed() == [large.id, held.id, doomed.id, dead.id, done.id]
    assert await listed(statuses=[tasks.TASK_STATUS_FAILED]) == [doomed.id, dead.id]
    assert await listed(dead_letter=True) == [dead.id]
    assert await listed(awaiting_approval=True) == [held.id]
    assert await listed(labels={"team": "a"}) == await listed(node="played") == [dead.id, done.id]
    assert await listed(labels={"team": "a", "kind": "bug"}) == [done.id]
    assert await listed(labels={"team": "a"}, statuses=[tasks.TASK_STATUS_FAILED]) == [dead.id]
    assert await listed(executor="other") == await listed(search=large.id[:8]) == [large.id]
    assert await listed(search="RÉPARE") == await listed(search="%") == [done.id]
    assert await listed(created_before=middle) == [dead.id, done.id]
    assert await listed(created_after=middle) == [large.id, held.id, doomed.id]


async def test_a_followed_log_spans_runs_with_no_repeat_and_refuses_a_superseded_attempt(client, node):
    async def append(run, first, *texts):
        entries = [LogEntry(text=text) for text in texts]
        chunk = LogChunk(
            task_id=run.task_id, attempt_token=run.attempt_token, first_index=first, entries=entries
        )
        return (await node.stub.AppendLogs(AppendLogsRequest(chunks=[chunk]), metadata=node.metadata)).refused

    async def follow():
        return [(entry.position.run, entry.text) async for entry in client.logs(task.id, follow=True)]

    task = await client.submit(spec())
    first = await node.take()
    following = asyncio.create_task(follow())
    await append(first, 0, "a", "b\0")
    await append(first, 0, "a", "b\0")
    await append(first, 1, "b\0", "c")
    await node.finish(first, failure=tasks.Failure(code=tasks.FAILURE_CODE_HANDED_BACK))
    second = await node.take()
    assert await append(first, 3, "late") == [first.attempt_token]
    await append(second, 0, "d")
    await node.finish(second)
    assert await following == [(1, "a"), (1, "b\0"), (1, "c"), (2, "d")]


async def test_a_wide_fan_in_gets_every_result_in_order(client, node):
    names = [f"part-{number}" for number in range(30)]
    await client.submit_many([*(spec(name=name) for name in names), spec(after=names[::-1])])
    await node.finish(*[await node.take() for _ in names], result=tasks.Result(output="x" * 200 * KIB))
    join = await node.take()
    found, token = list(join.dependencies), join.dependencies_page_token
    assert token
    while token:
        request = ListDependenciesRequest(
            task_id=join.task_id, attempt_token=join.attempt_token, page_token=token
        )
        page = await node.stub.ListDependencies(request, metadata=node.metadata)
        found, token = [*found, *page.dependencies], page.next_page_token
    assert [each.name for each in found] == names[::-1]
    assert {len(each.result.output) for each in found} == {200 * KIB}


async def test_a_list_of_large_results_comes_in_smaller_pages_and_misses_none(client, node):
    made = await client.submit_many([spec()] * 20)
    for _ in made:
        await node.finish(await node.take(), result=tasks.Result(output="x" * 1000 * KIB))
    assert 1 < len((await client.call(ListTasksRequest())).tasks) < len(made)
    assert [task.id async for task in client.list_tasks()] == [task.id for task in reversed(made)]


async def test_an_oversized_result_fails_its_task_and_not_the_stream(client, node):
    large, small = await client.submit_many([spec(), spec()])
    await node.finish(await node.take(), result=tasks.Result(output="x" * 2 * MIB))
    await node.finish(await node.take())
    assert (await client.get(large.id)).failure.code == tasks.FAILURE_CODE_LIMIT_EXCEEDED
    assert (await client.get(small.id)).status == tasks.TASK_STATUS_COMPLETED


async def test_a_cut_upload_is_not_stored_and_a_superseded_checkpoint_is_deleted(channel, client, node):
    task = await client.submit(spec())
    run, stub = await node.take(), ArtifactServiceStub(channel)
    attempt = {"task_id": run.task_id, "attempt_token": run.attempt_token}

    def first(name):
        return UploadArtifactRequest(name=name, kind=ARTIFACT_KIND_CHECKPOINT, data=b"x" * MIB, **attempt)

    cut = stub.UploadArtifact(metadata=node.metadata)
    await cut.write(first("cut"))
    for name in ("old", "new"):
        artifact = (await stub.UploadArtifact([first(name)], metadata=node.metadata)).artifact
        cut.cancel()
        checkpoint = tasks.Checkpoint(bundle_artifact_id=artifact.id)
        await node.call.write(ConnectRequest(updates=[AttemptUpdate(checkpoint=checkpoint, **attempt)]))

    async def only_the_new_one():
        return [each.name async for each in client.artifacts(task.id)] == ["new"]

    await eventually(only_the_new_one)
    await node.finish(run)
    assert (
        await stub.UploadArtifact([first("late")], metadata=node.metadata).code()
        == grpc.StatusCode.FAILED_PRECONDITION
    )
    assert await only_the_new_one()


async def test_a_refusal_that_comes_while_the_file_is_being_sent_keeps_its_cause(
    channel, client, node, tmp_path
):
    await client.submit(spec())
    run, stub = await node.take(), ArtifactServiceStub(channel)
    await node.finish(run)
    with (tmp_path / "large").open("wb") as file:
        file.truncate(512 * MIB)
    late = UploadArtifactRequest(task_id=run.task_id, attempt_token=run.attempt_token)
    refusers = {Code.FAILED_PRECONDITION: node.metadata, Code.UNAUTHENTICATED: bearer("opr_wrong")}
    for code, metadata in refusers.items():
        # It is a race whether a refusal meets a write.
        uploads = [artifacts.upload(stub, metadata, late, tmp_path / "large") for _ in range(40)]
        errors = await asyncio.gather(*uploads, return_exceptions=True)
        assert {error.code for error in errors} == {code}
