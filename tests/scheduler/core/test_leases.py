import pytest

from taskyard._support.times import duration
from taskyard.errors import Code
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import Heartbeat
from taskyard_scheduler.core.dispatch import leases
from tests.support.simulation import LINK


async def test_a_broken_stream_alone_requeues_nothing(sim):
    node = await sim.add_node("a")
    id = await sim.submit()
    await node.disconnect()
    await sim.pass_time(11)
    await node.connect(reconnected=True)
    await node.finish()
    task = await sim.get(id)
    assert (task.status, task.runs) == (tasks.TASK_STATUS_COMPLETED, 1)


async def test_a_lost_node_spends_no_attempt_and_its_late_result_is_refused(sim):
    lost = await sim.add_node("lost")
    id = await sim.submit(max_attempts=1)
    stale = lost.token(id)
    await lost.disconnect()
    other = await sim.add_node("other")
    await sim.pass_time(12)
    assert other.tasks == [id]

    await lost.connect(reconnected=True)
    assert not lost.tasks, "it is told to drop the attempt"
    await lost.report(id, stale, result=tasks.Result(output="stale"))
    await other.finish(result=tasks.Result(output="fresh"))
    task = await sim.get(id)
    assert lost.refused == [stale]
    assert (task.result.output, task.attempts, task.runs) == ("fresh", 1, 2)


@pytest.mark.both_stores
async def test_a_result_that_arrives_with_its_expiry_wins_and_is_acknowledged_again(sim):
    node = await sim.add_node("a")
    id = await sim.submit()
    token = node.token(id)
    sim.now = sim.state.now = sim.now + 12
    await node.finish()
    await sim.pass_time(60, beating=False)
    await sim.restart()
    await node.connect()
    await node.report(id, token, result=tasks.Result(output="changed"))
    task = await sim.get(id)
    assert node.accepted == [token, token]
    assert (task.status, task.runs, task.result.output) == (tasks.TASK_STATUS_COMPLETED, 1, "")


async def test_a_task_that_kills_its_nodes_fails_at_the_fifth(sim):
    node = await sim.add_node("a")
    id = await sim.submit()
    for _ in range(5):
        node.held.clear()
        await node.connect()
    task = await sim.get(id)
    assert (task.status, task.failure.code, task.runs) == (
        tasks.TASK_STATUS_FAILED,
        tasks.FAILURE_CODE_NODE_LOST,
        5,
    )


async def test_assignments_that_never_arrived_are_not_losses(sim):
    node = await sim.add_node("a")
    id = await sim.submit()
    for _ in range(8):
        node.held.clear()
        await node.connect(reconnected=True)
    assert node.tasks == [id]


async def test_an_old_heartbeat_does_not_revoke_new_work_but_a_current_one_frees_what_is_missing(sim):
    node = await sim.add_node("a")
    id = await sim.submit()
    await node.send(heartbeat=Heartbeat(number=1, assignments_received=0))
    assert (await sim.get(id)).status == tasks.TASK_STATUS_PROCESSING
    await node.send(heartbeat=Heartbeat(number=2, assignments_received=1))
    assert (await sim.get(id)).status == tasks.TASK_STATUS_PENDING


async def test_leases_do_not_run_out_without_a_gateway_and_are_longer_afterwards(sim):
    await sim.add_node("a")
    id = await sim.submit()
    leases.link_closed(sim.state, LINK)
    await sim.pass_time(1000, beating=False)
    leases.link_opened(sim.state, LINK)
    await sim.pass_time(29, beating=False)
    assert (await sim.get(id)).status == tasks.TASK_STATUS_PROCESSING
    await sim.pass_time(1, beating=False)
    assert (await sim.get(id)).status == tasks.TASK_STATUS_PENDING


async def test_cancel_reaches_the_node_and_its_result_is_then_refused(sim):
    node = await sim.add_node("a")
    id = await sim.submit()
    token = node.token(id)
    await sim.call(api.CancelTaskRequest(id=id, reason="no longer needed"))
    assert not node.tasks
    await node.report(id, token)
    assert node.refused == [token]
    assert (await sim.get(id)).failure.message == "Cancelled by tester: no longer needed"


async def test_a_node_of_another_project_cannot_take_over_an_id(sim):
    await sim.add_project("other")
    node = await sim.add_node("a", projects=["default"])
    id = await sim.submit()
    intruder = await sim.add_node("a", projects=["other"])
    assert intruder.closed_with.code is Code.ALREADY_EXISTS
    await node.finish(id)
    assert node.accepted


async def test_a_node_that_is_gone_drops_out_of_the_list_after_an_hour(sim):
    await (await sim.add_node("a")).disconnect()
    await sim.pass_time(13)
    await sim.restart()
    assert "a" in sim.state.nodes
    await sim.pass_time(3600)
    assert not sim.state.nodes and not (await sim.load()).nodes


async def test_a_callback_lease_cannot_outlast_the_longest_timeout(sim):
    node = await sim.add_node("a")
    id = await sim.submit(max_attempts=1)
    await node.finish(callback_lease=duration(10**12))
    await sim.pass_time(31 * 86_400)
    assert (await sim.get(id)).failure.code == tasks.FAILURE_CODE_STALLED


async def test_an_outside_agent_gets_time_to_call_after_an_outage(sim):
    node = await sim.add_node("a")
    id = await sim.submit()
    await node.finish(callback_lease=duration(100))
    leases.link_closed(sim.state, LINK)
    await sim.pass_time(99, beating=False)
    leases.link_opened(sim.state, LINK)
    await sim.pass_time(59, beating=False)
    assert (await sim.get(id)).status == tasks.TASK_STATUS_PROCESSING
    await sim.pass_time(1, beating=False)
    assert (await sim.get(id)).failure.code == tasks.FAILURE_CODE_STALLED
