import asyncio
import os
import time

from taskyard.v1.task_service_pb2 import SubmitTaskRequest
from taskyard_common.internal.v1.link_pb2 import Call, LinkRequest
from taskyard_scheduler.core.model.state import Policy, State
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.leader.loop import Leader, load
from taskyard_scheduler.leader.quarantine import Quarantine
from taskyard_scheduler.replica import Replica
from tests.support.simulation import spec
from tests.support.stores import open_store


async def test_an_idle_leader_commits_and_answers_in_the_next_turn_of_the_event_loop(tmp_path):
    store = await open_store(f"sqlite:///{tmp_path}/db")
    async with store.leadership() as epoch:
        replica, state, link = Replica(store, None), State(Policy(), time.time(), os.urandom), Link()
        await load(replica, state)
        leader = Leader(replica, state, epoch, Quarantine())
        leading = asyncio.create_task(leader.run())
        leader.receive(link, LinkRequest())
        await link.outbox.next()  # The directory.

        request = SubmitTaskRequest(project="default", spec=spec())
        call = Call(type=request.DESCRIPTOR.full_name, request=request.SerializeToString())
        leader.receive(link, LinkRequest(calls=[call]))
        await asyncio.sleep(0)
        assert link.outbox.waiting_bytes
        assert (await link.outbox.next()).replies[0].response

        leader.stop()
        await leading
    await store.close()
