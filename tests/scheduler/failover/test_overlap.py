"""The leader applies a batch while the one before is being committed. Nobody may be able to tell."""

import asyncio
import os
import time

import pytest

from taskyard import TaskSpec
from taskyard.errors import Code, TaskyardError
from taskyard.v1.node_service_pb2 import ConnectRequest, ConnectResponse, ExecutorOffer, NodeOffer, Register
from taskyard.v1.task_service_pb2 import SubmitTaskRequest, SubmitTaskResponse
from taskyard_common.internal.v1.link_pb2 import Call, LinkRequest, NodeFrame
from taskyard_scheduler.core.model.state import Policy, State
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.leader.loop import Leader
from taskyard_scheduler.leader.quarantine import Quarantine
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.loading import load_state
from tests.support.proxy import Proxy
from tests.support.stores import open_store
from tests.support.waiting import eventually


class Gateway:
    """Plays the other end of a link to a leader whose database can be stalled."""

    def __init__(self, leader, state, database):
        self.leader, self.state, self.database, self.link = leader, state, database, Link()
        self.replies, self.to_nodes = {}, {}
        self.leading = asyncio.create_task(leader.run())
        self.listening = asyncio.create_task(self.link.outbox.pump(self.hear))

    async def hear(self, response):
        self.replies |= {reply.id: reply for reply in response.replies}
        for frame in response.frames:
            self.to_nodes.setdefault(frame.connection, ConnectResponse()).MergeFromString(frame.message)

    def submit(self, number, **fields):
        request = SubmitTaskRequest(project="default", spec=TaskSpec(executor="x", prompt="p", **fields))
        call = Call(id=number, type=request.DESCRIPTOR.full_name, request=request.SerializeToString())
        self.leader.receive(self.link, LinkRequest(calls=[call]))

    def register(self, connection):
        offer = NodeOffer(id="node", slots=1, executors=[ExecutorOffer(name="x")])
        request = ConnectRequest(register=Register(protocol_version=1, offer=offer), claim=1)
        frame = NodeFrame(connection=connection, message=request.SerializeToString())
        self.leader.receive(self.link, LinkRequest(frames=[frame]))

    async def stall_a_submission(self, **fields):
        self.database.stall()
        self.submit(1, **fields)
        await eventually(lambda: self.database.held("up") and self.state.tasks)


@pytest.fixture
async def gateway(postgres):
    with Proxy(postgres.address) as proxy:
        store = await open_store(postgres.new_database(proxy.address))
        async with store.leadership() as epoch:
            state = State(Policy(), time.time(), os.urandom)
            await load_state(store, state)
            gateway = Gateway(Leader(Replica(store, None), state, epoch, Quarantine()), state, proxy)
            gateway.register(1)
            await eventually(lambda: gateway.to_nodes)
            yield gateway
            for task in (gateway.leading, gateway.listening):
                task.cancel()
            await asyncio.wait([gateway.leading, gateway.listening])
        await store.close()


async def test_an_assignment_leaves_as_its_own_batch_made_it(gateway):
    await gateway.stall_a_submission()
    (task,) = gateway.state.tasks.values()
    first_token = task.token
    gateway.register(2)  # The node has restarted, so the task is given out again.
    await eventually(lambda: task.runs == 2)
    assert not gateway.replies
    assert not gateway.to_nodes[1].assignments

    gateway.database.heal()
    await eventually(lambda: 2 in gateway.to_nodes)
    sent = [(each.run, each.attempt_token) for n in (1, 2) for each in gateway.to_nodes[n].assignments]
    assert sent == [(1, first_token), (2, task.token)]
    assert gateway.to_nodes[2].assignments[0].spec.prompt == "p"


async def test_a_key_that_is_still_being_committed_is_taken(gateway):
    gateway.submit(9, idempotency_key="earlier", node="elsewhere")
    await eventually(lambda: 9 in gateway.replies)
    # Only the leader's own session is held up, so a lookup would get through.
    async with gateway.leader.commit_stage.store._election._turn:
        gateway.submit(1, idempotency_key="key")
        await eventually(lambda: len(gateway.state.tasks) == 2)
        gateway.submit(2, idempotency_key="key")
        await eventually(lambda: not gateway.leader.inbox)
    await eventually(lambda: 2 in gateway.replies)
    refusal = TaskyardError.from_refusal(gateway.replies[2].refusal)
    owner = SubmitTaskResponse.FromString(gateway.replies[1].response).task.id
    assert (refusal.code, refusal.metadata["task_id"]) == (Code.ALREADY_EXISTS, owner)


async def test_a_failed_commit_takes_the_next_batch_with_it(gateway):
    await gateway.stall_a_submission()
    gateway.submit(2)
    await eventually(lambda: len(gateway.state.tasks) == 2)
    gateway.database.drop()
    with pytest.raises(StoreFailed):
        await gateway.leading
    await eventually(lambda: 0 in gateway.to_nodes, "the link to end")
    assert not gateway.replies
