"""The overview's figures, on the real core and store with a clock that the test moves."""

import random
from collections import Counter

from taskyard._support.times import timestamp
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import stats_service_pb2 as stats
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Usage
from taskyard.v1.task_service_pb2 import ApproveTaskRequest, CancelTaskRequest, RetryTasksRequest
from tests.support.simulation import START, spec

MINUTE, HOUR, DAY = stats.RESOLUTION_MINUTE, stats.RESOLUTION_HOUR, stats.RESOLUTION_DAY


async def read(sim, resolution=HOUR, periods=24, project=""):
    return await sim.call(stats.GetStatsRequest(resolution=resolution, periods=periods, project=project))


async def test_a_wait_runs_from_when_the_task_could_start_and_spans_a_restart(sim):
    await sim.submit()
    await sim.submit(start_at=timestamp(START + 30))
    held = await sim.submit(approval=True)
    await sim.submit(after=[held])
    await sim.pass_time(90)
    await sim.call(ApproveTaskRequest(id=held))
    await sim.restart()
    await sim.pass_time(10)
    node = await sim.add_node("a", slots=4)
    await node.finish(held)

    first, second = (await read(sim, MINUTE, 2)).periods
    assert (first.start.seconds, first.submitted, first.waits) == (START, 4, 0)
    assert (second.waits, second.wait_seconds, second.longest_wait_seconds) == (3, 100 + 70 + 10, 100)


async def test_each_run_is_charged_once_to_its_own_executor_and_project(sim):
    await sim.add_project("other")
    node = await sim.add_node("a", executors=("codex", "claude"))
    id = await sim.submit(executor="codex", fallback_executors=["claude"])
    await node.update(id, usage=Usage(input_tokens=5, cost_usd=0.5))
    await sim.restart()
    await node.connect(reconnected=True)
    await node.fail(
        tasks.FAILURE_CODE_QUOTA_EXCEEDED, retry_after=999, usage=Usage(input_tokens=10, cost_usd=1)
    )
    await node.update(id, usage=Usage(output_tokens=7, cost_usd=2))
    await sim.call(CancelTaskRequest(id=id))
    await sim.call(RetryTasksRequest(ids=[id]))
    await node.finish(id, usage=Usage(output_tokens=1, cost_usd=0.25))

    total = (await read(sim)).total
    assert dict(total.usage) == {
        "codex": Usage(input_tokens=10, cost_usd=1),
        "claude": Usage(output_tokens=8, cost_usd=2.25),
    }
    assert dict(total.failures) == {"FAILURE_CODE_QUOTA_EXCEEDED": 1}
    assert (total.submitted, total.completed, total.failed, total.cancelled) == (1, 1, 0, 1)
    other = (await read(sim, project="other")).total
    assert not other.usage and not other.submitted


async def test_every_resolution_agrees_with_the_event_log(sim):
    chance = random.Random(9)
    node = await sim.add_node("a", slots=3)
    for _ in range(150):
        await sim.submit_many([spec(max_attempts=2)] * chance.randint(1, 2))
        for id in node.tasks[: chance.randint(0, 3)]:
            await (node.finish(id) if chance.random() < 0.6 else node.fail(tasks.FAILURE_CODE_TIMEOUT, id))
        if chance.random() < 0.1:
            await sim.restart()
            await node.connect(reconnected=True)
        await sim.pass_time(chance.choice([1, 20, 70, 900, 5000]))

    counted = {
        "submitted": events.EVENT_TYPE_CREATED,
        "completed": events.EVENT_TYPE_COMPLETED,
        "failed": events.EVENT_TYPE_FAILED,
        "waits": events.EVENT_TYPE_PICKED_UP,
    }
    for resolution in (MINUTE, HOUR, DAY):
        answer = await read(sim, resolution, 366)
        length = answer.period_length.seconds
        logged = Counter((row[3], row[5] // length * length) for row in sim.events)
        for name, event in counted.items():
            expected = [logged[event, period.start.seconds] for period in answer.periods]
            assert [getattr(period, name) for period in answer.periods] == expected
            assert getattr(answer.total, name) == sum(expected) > 0
