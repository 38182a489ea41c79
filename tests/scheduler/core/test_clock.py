"""Clocks that jump ahead and back."""

import pytest

from taskyard._support.times import seconds, timestamp
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.schedule_service_pb2 import OVERLAP_QUEUE, CreateScheduleRequest
from taskyard.v1.task_service_pb2 import CancelTaskRequest
from taskyard_scheduler.core.features.schedules.timetable import SCHEDULES
from taskyard_scheduler.core.features.stats.periods import PERIODS
from taskyard_scheduler.leader.steady_clock import SteadyClock
from tests.support.simulation import START, spec

YEAR = 365 * 86_400


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
def test_a_jump_counts_only_once_it_has_lasted(jump):
    elapsed, error = 0, 0
    clock = SteadyClock(lambda: START + elapsed + error, lambda: elapsed)
    script = [
        (1, 2, 2),
        (2, jump, 2),
        (8, jump, 2),
        (9, 0, 0),
        (100, jump, 0),
        (159, jump, 0),
        (160, jump, jump),
    ]
    for elapsed, error, believed in script:  # noqa: B007
        assert clock() == START + elapsed + believed


async def go_back(sim, seconds, restart):
    if restart:
        sim.now -= seconds
        await sim.restart()
        for node in sim.nodes:
            await node.connect(reconnected=True)
    else:
        await sim.pass_time(-seconds)


async def schedule(sim, cron):
    made = {"name": "it", "cron": cron, "overlap": OVERLAP_QUEUE, "spec": spec(executor="absent")}
    await sim.call(CreateScheduleRequest(schedule=made))


@pytest.mark.parametrize("restart", [False, True])
async def test_waits_that_began_a_year_ahead_keep_their_length(sim, restart):
    await schedule(sim, "* * * * *")
    node = await sim.add_node("a", slots=5, executors=["echo", "quota", "login"])
    timed = await sim.submit(executor="later", start_at=timestamp(START + 5000))
    await sim.pass_time(YEAR)
    retried, parked, refused = [await sim.submit(executor=name) for name in ("echo", "quota", "login")]
    await node.fail(tasks.FAILURE_CODE_EXECUTOR_FAILED, retried)
    await node.fail(tasks.FAILURE_CODE_QUOTA_EXCEEDED, parked, retry_after=100)
    await node.fail(tasks.FAILURE_CODE_CREDENTIAL_REJECTED, refused)
    await go_back(sim, YEAR, restart)

    assert not node.tasks and (await sim.blocker(timed)).kind == tasks.BLOCKER_KIND_DELAY
    assert seconds(sim.state.documents(SCHEDULES)["default/it"].next_run_at) == START + 60
    assert all(each.start.seconds <= START for each in sim.state.documents(PERIODS.kind).values())
    assert sim.state.projects["default"].totals.day <= START // 86_400
    for wait, started in ((3, {retried}), (98, {retried, parked}), (800, {retried, parked, refused})):
        await sim.pass_time(wait)
        assert set(node.tasks) == started
    assert sum(task.executor == "absent" for task in sim.state.tasks.values()) == 3


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("cron", "back", "again"), [("1 8 * * *", 3600, 0), ("* * * * *", 20, 0), ("* * * * *", 3600, 1)]
)
async def test_a_small_step_back_repeats_no_firing(sim, restart, cron, back, again):
    await schedule(sim, cron)
    await sim.pass_time(61)
    (fired,) = sim.state.tasks.values()
    await sim.call(CancelTaskRequest(id=fired.id))
    await go_back(sim, back, restart)
    await sim.pass_time(back + 1)
    assert len(sim.state.tasks) == again
