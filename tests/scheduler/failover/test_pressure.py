"""Overload is refused with a hint, and holds up no heartbeat."""

import asyncio

import grpc
import pytest

from taskyard import TaskSpec
from taskyard._support.limits import MIB
from taskyard._transport.channels import error_from
from taskyard.errors import Code, TaskyardError
from taskyard.v1.log_pb2 import LogEntry
from taskyard.v1.node_service_pb2 import AppendLogsRequest, ConnectRequest, Heartbeat, LogChunk
from taskyard.v1.task_service_pb2 import GetTaskRequest, SubmitTasksRequest, WatchEventsRequest
from taskyard_common.internal.v1.link_pb2 import Call, Caller, LinkRequest, NodeFrame
from taskyard_gateway.upstream import link as gateway_link
from taskyard_scheduler.leader import inbox
from taskyard_scheduler.leader.links import Link
from tests.support.played_node import PlayedNode


async def test_heartbeats_pass_a_flood_of_submissions(tenant, client):
    specs = [TaskSpec(executor="none", prompt="x", approval=True)] * 5000
    _, channel = await client.gateways.connect()
    async with PlayedNode(channel, tenant) as node:
        await node.read()
        flood = [asyncio.create_task(client.call(SubmitTasksRequest(specs=specs))) for _ in range(12)]
        await asyncio.wait(flood, return_when=asyncio.FIRST_COMPLETED)
        await node.call.write(ConnectRequest(heartbeat=Heartbeat(number=1)))
        assert (await node.read()).lease.heartbeat_number == 1
        assert not all(each.done() for each in flood)
        for outcome in await asyncio.gather(*flood, return_exceptions=True):
            assert not isinstance(outcome, Exception) or outcome.code is Code.RESOURCE_EXHAUSTED


@pytest.mark.both_stores
async def test_a_log_flood_is_refused_with_a_hint_and_an_idle_watcher_harms_nobody(tenant, client):
    _, channel = await client.gateways.connect()
    idle = client.stream(WatchEventsRequest())
    await anext(idle)
    await client.submit(TaskSpec(executor="played", prompt="x"))
    async with PlayedNode(channel, tenant) as node:
        attempt, refusals = await node.take(), []
        entries = [LogEntry(text="x" * 60_000)] * 48

        async def flood():
            chunk = LogChunk(task_id=attempt.task_id, attempt_token=attempt.attempt_token, entries=entries)
            while not refusals:
                try:
                    await node.stub.AppendLogs(AppendLogsRequest(chunks=[chunk]), metadata=node.metadata)
                except grpc.aio.AioRpcError as error:
                    refusals.append(error_from(error, "the gateway"))

        flooding = asyncio.gather(*(flood() for _ in range(24)))
        await node.finish(attempt)
        await flooding
    await idle.aclose()
    assert all(each.code is Code.RESOURCE_EXHAUSTED and each.retry_after for each in refusals)


async def test_the_leader_sheds_stale_submissions_and_calls_past_its_room(monkeypatch):
    waiting, link = inbox.Inbox(), Link()
    types = (SubmitTasksRequest.DESCRIPTOR.full_name, GetTaskRequest.DESCRIPTOR.full_name)
    for number in (1, 2, 3, 4):
        waiting.add(
            link, LinkRequest(calls=[Call(id=number, type=types[number > 1], request=bytes(30 * MIB))])
        )
    monkeypatch.setattr(inbox, "_LONGEST_WAIT_SECONDS", -1)
    waiting.take_frames()
    assert [taken and taken[1].id for taken in (waiting.take_call() for _ in range(3))] == [None, 2, 3]
    refused = {reply.id: reply.refusal.code for reply in (await link.outbox.next()).replies}
    assert refused == dict.fromkeys((1, 4), Code.RESOURCE_EXHAUSTED)

    waiting.add(link, LinkRequest(frames=[NodeFrame(message=bytes(9 * MIB))]))
    assert waiting.full and waiting.take_frames() and not waiting.full


async def test_a_gateway_drops_only_the_node_that_floods_or_does_not_read(monkeypatch):
    link = gateway_link.Link(print)
    loud, quiet, deaf = (link.open_node() for _ in range(3))
    with pytest.raises(TaskyardError, match="behind"):
        for _ in range(40):
            loud.send(bytes(MIB))
    quiet.send(b"beat")
    with pytest.raises(TaskyardError, match="behind"):
        for _ in range(4):
            link.call("", bytes(30 * MIB), Caller())

    monkeypatch.setattr(gateway_link, "_LONGEST_UNREAD_SECONDS", -1)
    for _ in range(4):
        deaf.deliver(bytes(MIB))
    with pytest.raises(TaskyardError, match="does not read"):
        await deaf.receive()
    assert quiet in link.nodes.values() and deaf not in link.nodes.values()
