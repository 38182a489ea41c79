"""Each measure that the leader takes against a fault that repeats, in the simulation."""

import pytest

from taskyard.errors import Code, invalid
from taskyard.v1.schedule_service_pb2 import CreateScheduleRequest, Schedule
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, TASK_STATUS_FAILED, TASK_STATUS_PENDING, Result
from taskyard.v1.task_service_pb2 import RetryTasksRequest
from taskyard_scheduler.core.dispatch import node_stream
from taskyard_scheduler.core.model.record import FINISHED
from taskyard_scheduler.core.tasks import lifecycle
from taskyard_scheduler.leader.faults import CallFailed
from taskyard_scheduler.leader.quarantine import MOST_FAILED_TASKS
from tests.scheduler.core.storm import Storm
from tests.scheduler.leader.bugs import BUGS, POISON, add_listener, break_function, poisoned
from tests.scheduler.pipelines.played import Played, agent, subtask
from tests.support.simulation import Simulation, spec

COMPLETED, FAILED, PENDING = TASK_STATUS_COMPLETED, TASK_STATUS_FAILED, TASK_STATUS_PENDING


async def reloads_until_it_passes(sim, action):
    """Reload after each fault as the scheduler does, and try again as a node does."""
    for reloads in range(20):
        try:
            if reloads:
                await sim.restart()
            await action()
        except Exception as error:
            sim.quarantine.record(error, sim.state)
        else:
            return reloads
    pytest.fail("the fault repeats without end")


def reporting(node, id, **parts):
    token = node.token(id)

    async def report():
        node.held[token] = id
        await node.connect(reconnected=True)
        await node.report(id, token, **parts)

    return report


async def statuses(sim, *ids):
    return [(await sim.get(id)).status for id in ids]


async def test_a_quarantined_task_fails_its_dependents_and_can_be_retried(sim, monkeypatch):
    node = await sim.add_node("a")
    ids = await sim.submit_many([spec(name="poison", priority=POISON), spec(after=["poison"])])
    with monkeypatch.context() as patch:
        BUGS["report"](patch.setattr)
        assert await reloads_until_it_passes(sim, reporting(node, ids[0])) == 2
    assert await statuses(sim, *ids) == [FAILED, FAILED] and not node.accepted

    await sim.call(RetryTasksRequest(ids=ids[:1]))
    await sim.restart()
    await node.connect(reconnected=True)
    for id in ids:
        await node.finish(id)
    assert await statuses(sim, *ids) == [COMPLETED, COMPLETED]


async def test_a_task_that_cannot_even_be_failed_is_failed_by_force(sim, monkeypatch):
    node = await sim.add_node("a")
    poison, other = (
        await sim.submit(priority=POISON, concurrency_key="k"),
        await sim.submit(concurrency_key="k"),
    )
    break_function(monkeypatch.setattr, lifecycle, "end_run")
    assert await reloads_until_it_passes(sim, reporting(node, poison)) == 4
    await node.finish(other)
    assert await statuses(sim, poison, other) == [FAILED, COMPLETED]


async def test_a_result_that_the_database_rejects_fails_only_its_task(sim, monkeypatch):
    node = await sim.add_node("a", 2)
    poison, other = await sim.submit(), await sim.submit()
    commit = type(sim.store).commit

    async def picky(store, writes):
        if "rejected" in str([rows for _, rows in writes]):
            raise invalid("planted")
        await commit(store, writes)

    monkeypatch.setattr(type(sim.store), "commit", picky)
    assert await reloads_until_it_passes(sim, reporting(node, poison, result=Result(output="rejected"))) == 3
    await node.finish(other)
    assert await statuses(sim, poison, other) == [FAILED, COMPLETED]


async def test_a_node_whose_registration_raises_is_refused_until_the_quarantine_ends(sim, monkeypatch):
    good, bad = await sim.add_node("good"), await sim.add_node("bad")
    register = node_stream._register

    def broken(state, connection, frame, request):
        assert request.offer.id != "bad"
        return register(state, connection, frame, request)

    with monkeypatch.context() as patch:
        patch.setattr(node_stream, "_register", broken)
        assert await reloads_until_it_passes(sim, bad.connect) == 2
    assert bad.connection is None and bad.closed_with.code is Code.UNAVAILABLE
    await good.connect()
    assert [await sim.submit()] == good.tasks
    await sim.pass_time(900)
    await bad.connect()
    assert [await sim.submit()] == bad.tasks


async def test_a_schedule_whose_task_raises_waits_out_the_quarantine(sim, monkeypatch):
    for name, priority in (("bad", POISON), ("good", 0)):
        schedule = Schedule(name=name, cron="* * * * *", spec=spec(priority=priority))
        await sim.call(CreateScheduleRequest(schedule=schedule))

    def broken(state, rows):
        assert not any(poisoned(state.tasks[row[1]]) for row in rows)

    with monkeypatch.context() as patch:
        add_listener(patch.setattr, broken)
        await sim.restart()
        sim.now = sim.state.now = sim.now + 60
        assert await reloads_until_it_passes(sim, sim.commit) == 2
        await sim.pass_time(600)
    assert [poisoned(task) for task in sim.state.tasks.values()] == [False]
    await sim.restart()
    await sim.pass_time(300)
    assert [poisoned(task) for task in sim.state.tasks.values()] == [False, True]


async def test_a_project_with_many_such_tasks_is_paused_and_others_go_on(sim, monkeypatch):
    await sim.add_project("other")
    node = await sim.add_node("a", 2)
    await node.disconnect()
    ids = await sim.submit_many([spec(priority=POISON)] * 50)
    other = await sim.submit("other")
    with monkeypatch.context() as patch:
        BUGS["placement"](patch.setattr)
        assert await reloads_until_it_passes(sim, node.connect) == 1 + MOST_FAILED_TASKS
    assert node.tasks == [other]
    assert await statuses(sim, *ids) == [FAILED] * MOST_FAILED_TASKS + [PENDING] * (50 - MOST_FAILED_TASKS)
    await sim.pass_time(900)
    assert node.tasks == [other, ids[MOST_FAILED_TASKS]]


async def test_a_call_that_raises_in_a_listener_is_refused_and_fails_no_task(sim, monkeypatch):
    node = await sim.add_node("a")
    other = await sim.submit()

    def broken(state, rows):
        assert not any(poisoned(state.tasks[row[1]]) for row in rows)

    add_listener(monkeypatch.setattr, broken)
    for expected in (AssertionError, CallFailed):
        await sim.restart()
        with pytest.raises(expected) as raised:
            await sim.submit(priority=POISON)
        sim.quarantine.record(raised.value, sim.state)
    assert (await sim.link.outbox.next()).replies[0].refusal.code == Code.INTERNAL
    await sim.restart()
    await node.connect(reconnected=True)
    assert await statuses(sim, await node.finish(other)) == [COMPLETED]


async def test_a_pipeline_whose_listener_raises_ends_with_its_steps_and_still_loads(sim, monkeypatch):
    node = await sim.add_node(
        "n", 5, [agent("codex"), "taskyard/land"], repos=["/repo"], features=["landing"]
    )
    played = Played(sim, node)
    await played.start()
    await played.plan(subtask("a"), subtask("b"))
    a, b = await played.task("work a"), await played.task("work b")

    def broken(pipeline, task):
        raise RuntimeError("planted")

    monkeypatch.setattr("taskyard_scheduler.core.features.pipelines.outcomes.record", broken)
    await reloads_until_it_passes(sim, reporting(node, a.id))
    await sim.restart()
    assert set(await statuses(sim, played.id, a.id, b.id)) <= set(FINISHED) - {COMPLETED}
    assert (await played.get()).task.status == FAILED and not sim.state.tasks


async def test_safe_mode_keeps_the_promises_of_the_ordinary_one(store):
    sim = Simulation(store, seed=1)
    sim.quarantine.until, sim.quarantine.commit_each_input = sim.now + 10**9, True
    storm = Storm(sim, seed=1)
    await storm.begin()
    for _ in range(200):
        await storm.step()
        await sim.commit()
        storm.check_memory()
        await storm.check_history()
    for node in sim.nodes:
        await node.disconnect()
    await storm.calm_down()
    assert not sim.state.tasks
