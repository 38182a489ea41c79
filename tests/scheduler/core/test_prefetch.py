"""Assignments beyond a node's slots."""

import pytest

from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import Prefetch
from tests.support.simulation import spec

UNSTARTED = {"failure": tasks.Failure(code=tasks.FAILURE_CODE_HANDED_BACK), "unstarted": True}


@pytest.fixture
async def node(sim):
    node = await sim.add_node("a", executors=["echo", "agent"], repos=["*"])
    await node.send(prefetch=Prefetch(count=2, executors=["echo"]))
    return node


async def test_a_node_holds_its_window_and_shows_only_its_slots_as_busy(sim, node):
    ids = await sim.submit_many([spec()] * 5)
    assert node.tasks == ids[:3]
    summaries = [(await sim.call(api.ExplainTaskRequest(id=id))).summary for id in ids[:4]]
    assert "runs on node" in summaries[0] and "as soon as a slot there is free" in summaries[1]
    assert "1 of the 1" in summaries[3]
    assert (await sim.call(fleet.ListNodesRequest())).nodes[0].running == 1
    await node.finish()
    assert node.tasks == ids[1:4]
    await node.send(prefetch=Prefetch())
    await node.finish()
    assert node.tasks == ids[2:4]


async def test_a_free_slot_anywhere_comes_before_a_window(sim, node):
    dear = await sim.add_node("dear", slots=2, cost=9)
    ids = await sim.submit_many([spec()] * 4)
    assert (node.tasks, dear.tasks) == ([ids[0], ids[3]], ids[1:3])


@pytest.mark.parametrize("slow", [{"executor": "agent"}, {"repo": "/srv/app"}])
@pytest.mark.parametrize("project", ["default", "other"])
async def test_a_slow_task_is_not_prefetched_and_not_overtaken(sim, node, slow, project):
    await sim.add_project("other")
    ids = await sim.submit_many([spec(priority=-1)] * 9)
    urgent = await sim.submit(project, **slow)
    assert [await node.finish() for _ in range(3)] == ids[:3]
    assert node.tasks[0] == urgent


async def test_an_urgent_task_takes_the_next_free_slot_on_any_node(sim, node):
    other = await sim.add_node("b", executors=["echo", "agent"])
    await sim.submit_many([spec(executor="agent")] * 3)
    urgent = await sim.submit(priority=9)
    await other.finish()
    assert other.tasks == [urgent]


async def test_prefetched_tasks_count_toward_caps(sim, node):
    await sim.add_project("capped", max_running=2)
    ids = await sim.submit_many([spec()] * 5, "capped")
    assert node.tasks == ids[:2]


async def test_one_that_goes_back_spends_nothing_keeps_its_place_and_is_not_prefetched_again(sim, node):
    first, second, third, fourth = await sim.submit_many([spec(max_attempts=1)] * 4)
    await node.finish(second, **UNSTARTED)
    task = await sim.get(second)
    assert (task.phase, task.attempts, task.HasField("failure")) == (tasks.TASK_PHASE_QUEUED, 0, False)
    assert [await node.finish() for _ in range(4)] == [first, third, second, fourth]


async def test_a_new_leader_keeps_prefetched_tasks_and_starts_with_no_window(sim, node):
    ids = await sim.submit_many([spec()] * 5)
    await sim.restart()
    await node.connect(reconnected=True)
    await node.finish()
    assert node.tasks == ids[1:3]
    assert [await node.finish() for _ in range(4)] == ids[1:]
