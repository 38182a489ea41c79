"""Changing a schedule, running it by hand, and what it tells of its runs."""

from taskyard._support.times import seconds
from taskyard.errors import Code
from taskyard.v1 import schedule_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.node_service_pb2 import Heartbeat, LocalRepositories, LocalRepository
from tests.support.simulation import START, spec


async def make(sim, cron="* * * * *", **fields):
    schedule = api.Schedule(name="job", cron=cron, spec=spec(**fields))
    return (await sim.call(api.CreateScheduleRequest(schedule=schedule))).schedule


async def change(sim, **fields):
    return (await sim.call(api.UpdateScheduleRequest(name="job", **fields))).schedule


async def read(sim):
    return (await sim.call(api.GetScheduleRequest(name="job"))).schedule


async def test_a_change_moves_the_next_time_and_a_bad_or_stale_one_changes_nothing(sim):
    await make(sim, "0 9 * * *")
    changed = await change(
        sim, time_zone="Asia/Kolkata", cron="45 13 * * *", spec=spec(prompt="new"), version=0
    )
    assert seconds(changed.next_run_at) == START + 900
    for fields, code in [
        ({"cron": "soon"}, Code.INVALID_ARGUMENT),
        ({"spec": spec(participant_id="nobody")}, Code.NOT_FOUND),
        ({"cron": "@daily", "version": 0}, Code.ABORTED),
    ]:
        assert (await sim.refusal(api.UpdateScheduleRequest(name="job", **fields))).code is code
    await sim.restart()
    assert await read(sim) == changed
    await sim.pass_time(900)
    assert (await sim.get((await read(sim)).last_task_id)).spec.prompt == "new"


async def test_runs_and_skipped_times_are_kept_and_a_run_by_hand_moves_no_time(sim):
    node = await sim.add_node("a", slots=2)
    await make(sim)
    for _ in range(4):
        await sim.pass_time(60)
    (first,) = node.tasks
    assert (await sim.refusal(api.RunScheduleRequest(name="job"))).reason == "STILL_RUNNING"
    await sim.call(api.RunScheduleRequest(name="job", force=True))
    await node.finish(first)

    schedule = await read(sim)
    by_hand, skipped, timed = schedule.runs
    assert (by_hand.actor, by_hand.phase, by_hand.task_id) == (
        "tester",
        tasks.TASK_PHASE_RUNNING,
        *node.tasks,
    )
    assert (skipped.times_skipped, skipped.skip_reason) == (3, f"Task {first[:8]} has not finished")
    assert (timed.task_id, timed.phase) == (first, tasks.TASK_PHASE_COMPLETED)
    assert seconds(schedule.next_run_at) == START + 300

    await change(sim, paused=True, overlap=api.OVERLAP_ALLOW)
    for _ in range(12):
        await sim.call(api.RunScheduleRequest(name="job"))
    assert len((await read(sim)).runs) == 10


async def test_it_warns_of_an_unknown_executor_or_ref_until_that_is_mended(sim):
    node = await sim.add_node("a", repos=["/*"])
    local = LocalRepositories(repositories=[LocalRepository(path="/app", branches=["main"])])
    await node.send(heartbeat=Heartbeat(local=local))
    executor, ref = (await make(sim, executor="ecko", repo="/app", ref="mian")).warnings
    assert "Did you mean 'echo'?" in executor and "'mian'" in ref
    assert not (await change(sim, spec=spec(repo="/app", ref="main"))).warnings

    assert not (await change(sim, spec=spec(repo="/unlisted", ref="mian"))).warnings
    await sim.pass_time(60)
    await node.fail(tasks.FAILURE_CODE_INVALID_TASK)
    assert (await read(sim)).warnings == ["Its latest task could not run: it broke"]
    assert not (await change(sim, spec=spec(repo="/unlisted"))).warnings
