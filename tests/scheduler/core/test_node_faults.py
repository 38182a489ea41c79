"""A node's fault fails no task, unless the task seems to bring it along."""

from taskyard.v1 import task_pb2 as tasks
from taskyard_scheduler.core.tasks import node_faults
from taskyard_scheduler.core.tasks.retries import MAX_LOSSES

FAULT = tasks.FAILURE_CODE_NODE_FAULT


async def test_a_task_outlasts_many_faulty_nodes(sim):
    id = await sim.submit(max_attempts=1)
    for number in range(2 * MAX_LOSSES):
        node = await sim.add_node(str(number))
        await node.send(fault="Its disk is full")
        await node.fail(FAULT)
    await (await sim.add_node("sound")).finish(id)
    assert (await sim.get(id)).status == tasks.TASK_STATUS_COMPLETED


async def test_a_task_outlasts_a_fault_that_recurs_while_a_sound_node_is_busy(sim):
    sound = await sim.add_node("sound")
    await sim.submit()
    flaky, id = await sim.add_node("flaky"), await sim.submit(max_attempts=1)
    for _ in range(2 * MAX_LOSSES):
        await flaky.fail(FAULT)
    await sound.finish()
    await flaky.fail(FAULT)
    await sound.finish(id)
    assert (await sim.get(id)).attempts == 1


async def runs_until_it_fails(sim, nodes):
    id = await sim.submit()
    while working := [node for node in nodes if node.tasks]:
        await working[0].fail(FAULT)
    task = await sim.get(id)
    assert task.failure.code == FAULT and task.status == tasks.TASK_STATUS_FAILED
    return task.runs


async def test_a_task_that_brings_a_fault_to_every_node_fails(sim):
    nodes = [await sim.add_node(name) for name in "ab"]
    await sim.add_node("unfit", executors=["other"])
    assert await runs_until_it_fails(sim, nodes) == len(nodes) + MAX_LOSSES


async def test_a_node_that_never_takes_the_task_does_not_keep_it_going(sim):
    await sim.add_node("idle", slots=0)
    assert await runs_until_it_fails(sim, [await sim.add_node("a")]) == node_faults.MOST_FREE + MAX_LOSSES
