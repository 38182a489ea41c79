"""What pays off, and days in the viewer's time zone."""

import random
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from taskyard.v1 import stats_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest
from taskyard.v1.task_service_pb2 import AmendTaskRequest
from taskyard_scheduler.core.features.stats import payoffs
from tests.scheduler.pipelines.played import admitted
from tests.support.results import COMMIT, checked
from tests.support.simulation import spec

DAY = 86_400


async def read(sim, **fields):
    return await sim.call(admitted(api.GetStatsRequest(**fields)))


async def days(sim, periods):
    return (await read(sim, resolution=api.RESOLUTION_DAY, periods=periods)).payoffs


@pytest.fixture
async def node(sim):
    executors = [ExecutorOffer(name="codex", models=["*"]), "echo", "taskyard/land"]
    return await sim.add_node(
        "a", slots=500, executors=executors, repos=["/*"], features=["landing", "models"]
    )


async def verify(node, id, cost):
    result = checked(tasks.CHECK_VERDICT_VERIFIED)
    result.evidence.timing.CopyFrom(tasks.Timing(setup_ms=1000, agent_ms=5000, checks_ms=2000))
    usage, checkpoint = tasks.Usage(cost_usd=cost), tasks.Checkpoint(commit_sha=COMMIT)
    return await node.finish(id, result=result, usage=usage, checkpoint=checkpoint)


async def merge(sim, node, id):
    await node.finish(
        (await sim.call(admitted(MergeTaskRequest(id=id, into="main", commit_sha=COMMIT)))).task.id
    )


async def test_a_merge_days_later_counts_once_for_the_day_of_its_work(sim, node):
    first = await verify(node, await sim.submit(executor="codex", model="large", repo="/app"), 1)
    last = await verify(node, (await sim.call(AmendTaskRequest(id=first, text="More"))).task.id, 2)
    await sim.submit(executor="codex", repo="/app", max_attempts=1)
    await node.fail(tasks.FAILURE_CODE_VERIFY_FAILED, usage=tasks.Usage(cost_usd=3))
    await sim.pass_time(3 * DAY)
    await sim.restart()
    await node.connect()
    await merge(sim, node, last)
    await merge(sim, node, last)

    assert not (await days(sim, 3)).executors
    found = await days(sim, 4)
    (repo,) = found.repos
    assert (repo.name, repo.tasks, repo.verified, repo.merged) == ("/app", 3, 2, 1)
    assert (repo.merged_share, repo.cost_per_merge_usd) == (0.5, 6)
    assert (repo.waits, repo.timed_runs, repo.setup_seconds, repo.agent_seconds, repo.checks_seconds) == (
        3,
        2,
        2,
        10,
        4,
    )
    assert [(each.name, each.merged_share) for each in found.models] == [("large", 1), ("codex (default)", 0)]
    assert [each.name for each in found.executors] == ["codex"] and found.total.merged == 1


async def test_plain_tasks_write_no_payoffs_and_names_past_the_cap_are_summed(sim, node, monkeypatch):
    await node.finish(await sim.submit())
    assert not sim.state.documents(payoffs.PAYOFFS.kind)

    monkeypatch.setattr(payoffs, "MOST_NAMES", 3)
    monkeypatch.setattr(payoffs, "MOST_MERGES", 2)
    for turn in range(4):
        for id in await sim.submit_many([spec(repo=f"/{turn}-{each}") for each in range(5)]):
            await merge(sim, node, await verify(node, id, 1))
        await sim.pass_time(2000)
    for period in sim.state.documents(payoffs.PAYOFFS.kind).values():
        assert len(period.repos) <= 4 and len(period.merges) <= 2
    found = await days(sim, 1)
    assert [bool(each.name) for each in found.repos] == [True, True, True, False]
    assert sum(each.tasks for each in found.repos) == sum(each.merged for each in found.repos) == 20
    assert (found.total.tasks, found.total.merged, found.total.cost_per_merge_usd) == (20, 20, 1)


async def test_days_and_weeks_are_those_of_any_time_zone(sim, node):
    chance, times = random.Random(3), []
    await sim.pass_time(datetime.fromisoformat("2027-03-30T00:00Z").timestamp() - sim.now)
    for _ in range(120):  # Until Sunday, when Australia's clocks change by an hour, or by half of one.
        await sim.pass_time(chance.choice([50, 700, 1500, 13_000]))
        await node.finish(await sim.submit(repo="/app"))
        times.append(sim.now)
    assert sim.now > datetime.fromisoformat("2027-04-04T00:00Z").timestamp() - DAY / 3

    for name in (
        "Asia/Kolkata",
        "Asia/Kathmandu",
        "America/St_Johns",
        "Australia/Adelaide",
        "Australia/Lord_Howe",
    ):
        local = [datetime.fromtimestamp(each, ZoneInfo(name)) for each in times]
        by_day = Counter(each.date() for each in local)
        answer = await read(sim, resolution=api.RESOLUTION_DAY, periods=8, time_zone=name)
        starts = [each.start.ToDatetime(ZoneInfo(name)) for each in answer.periods]
        assert {(each.hour, each.minute) for each in starts} == {(0, 0)}
        assert [each.completed for each in answer.periods] == [by_day[each.date()] for each in starts]
        today = await read(sim, range=api.CALENDAR_RANGE_TODAY, time_zone=name)
        assert today.total.completed == today.payoffs.total.tasks == by_day[local[-1].date()]
        week = await read(sim, range=api.CALENDAR_RANGE_THIS_WEEK, time_zone=name)
        in_week = sum(each.isocalendar().week == local[-1].isocalendar().week for each in local)
        assert week.total.completed == week.payoffs.total.tasks == in_week
