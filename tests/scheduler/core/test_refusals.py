"""Outages and limits of a model's service."""

import pytest

from taskyard._support.times import seconds
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Usage
from taskyard_scheduler.core.tasks.refusals import MAX_FREE_REFUSALS
from tests.support.simulation import spec

DOWN, QUOTA = tasks.FAILURE_CODE_TRANSIENT, tasks.FAILURE_CODE_QUOTA_EXCEEDED
OUTAGE = {"code": DOWN, "retry_after": 1}


async def wait_out_parking(sim, node, id):
    """Returns how long the account was parked for."""
    wait = seconds((await sim.blocker(id)).until) - sim.now
    await sim.pass_time(wait)
    for _ in range(8):
        if not node.tasks:
            await sim.pass_time(0.25)
    return round(wait)


@pytest.mark.parametrize(
    ("refusal", "first_waits", "minutes"),
    [(OUTAGE, [5, 10, 20, 40, 80, 120, 120], 53), ({"code": QUOTA}, [60, 120, 240, 480, 900, 900, 900], 405)],
)
async def test_waits_grow_and_cost_no_attempt_up_to_the_bound(sim, refusal, first_waits, minutes):
    node = await sim.add_node("a")
    id, waits = await sim.submit(max_attempts=1), []
    for count in range(MAX_FREE_REFUSALS):
        await node.fail(**refusal)
        if count == 2:
            await sim.restart()
            await node.connect()
        assert (await sim.get(id)).attempts == 0
        waits.append(await wait_out_parking(sim, node, id))
    assert (waits[:7], round(sum(waits) / 60)) == (first_waits, minutes)
    await node.fail(**refusal)
    task = await sim.get(id)
    assert task.status == tasks.TASK_STATUS_FAILED and "refused this task 31 times" in task.failure.message


async def test_tasks_that_meet_one_outage_count_once_and_recovery_starts_the_waits_anew(sim):
    node = await sim.add_node("a", 4)
    ids = await sim.submit_many([spec()] * 4)
    for _ in range(2):
        for _ in ids:
            await node.fail(**OUTAGE)
        assert await wait_out_parking(sim, node, ids[0]) == 5
        await node.update(node.tasks[0], usage=Usage(output_tokens=1))
        assert len(node.tasks) == 4


async def test_a_failure_that_is_not_the_models_parks_nothing(sim):
    node = await sim.add_node("a")
    ids = await sim.submit_many([spec()] * 2)
    await node.fail(DOWN)
    assert node.tasks == [ids[1]] and (await sim.get(ids[0])).attempts == 1


async def test_the_probe_rotates(sim):
    node = await sim.add_node("a")
    ids, probes = await sim.submit_many([spec()] * 3), []
    for _ in range(6):
        await wait_out_parking(sim, node, await node.fail(QUOTA, retry_after=10))
        probes += node.tasks
    assert probes == ids * 2


async def test_a_task_that_is_always_refused_holds_up_only_itself(sim):
    node = await sim.add_node("a")
    refused, *others = await sim.submit_many([spec()] * 4)
    for _ in range(2):
        await node.fail(QUOTA)
        await wait_out_parking(sim, node, refused)
    assert node.tasks == others[:1]
    await sim.pass_time(1)
    await node.finish()
    assert node.tasks == [refused]
    await node.fail(QUOTA)
    assert node.tasks == others[1:2] and (await sim.get(refused)).attempts == 0
