"""A task's phase, as memory, the store and the filter each give it."""

import pytest

from taskyard._support.times import timestamp
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, ListPipelinesRequest, PipelineSpec
from taskyard_scheduler.store.filtering import matching
from taskyard_scheduler.store.tasks import find_whole, read_rows, task_from
from tests.support.simulation import START, spec


def phase(word):
    return tasks.TaskPhase.Value(f"TASK_PHASE_{word.upper()}")


async def listed(sim, *words, size=100, beyond=None, **more):
    wanted = api.TaskFilter(phases=map(phase, words), **more)
    seqs = await matching(sim.store, "default", wanted, (), beyond, size, newest=False, now=sim.now)
    return await read_rows(sim.store, seqs)


async def assert_phase(sim, id, word):
    explained = await sim.call(api.ExplainTaskRequest(id=id))
    stored = task_from(await find_whole(sim.store, "default", id), sim.now)
    assert explained.phase == stored.phase == phase(word)
    for name in tasks.TaskPhase.DESCRIPTOR.values_by_name:
        other = name.removeprefix("TASK_PHASE_").lower()
        assert (id in [row.id for row in await listed(sim, other)]) == (other == word), other


async def start_pipeline(sim, **fields):
    asked = PipelineSpec(goal="build", executor="absent", **fields)
    return (await sim.call(CreatePipelineRequest(spec=asked))).task.id


@pytest.mark.both_stores
async def test_a_task_passes_through_its_waits_in_order(sim):
    node = await sim.add_node("a")
    first = await sim.submit()
    id = await sim.submit(approval=True, after=[first], start_at=timestamp(START + 5))
    await assert_phase(sim, id, "awaiting_approval")
    await sim.call(api.ApproveTaskRequest(id=id))
    await assert_phase(sim, id, "blocked")
    await node.finish(first)
    await assert_phase(sim, id, "scheduled")
    other = await sim.submit()
    await sim.pass_time(5)
    await assert_phase(sim, id, "queued")
    await node.finish(other)
    await assert_phase(sim, id, "running")
    await node.fail(tasks.FAILURE_CODE_TIMEOUT, id)
    await assert_phase(sim, id, "retrying")
    await sim.call(api.CancelTaskRequest(id=id))
    await assert_phase(sim, id, "cancelled")
    await sim.call(api.RetryTasksRequest(ids=[id]))
    await node.fail(tasks.FAILURE_CODE_INVALID_TASK, id)
    await assert_phase(sim, id, "failed")
    await assert_phase(sim, first, "completed")


@pytest.mark.both_stores
async def test_a_pipeline_runs_unless_it_is_held_and_never_joins_the_queue(sim):
    id = await start_pipeline(sim, approval=True)
    await assert_phase(sim, id, "awaiting_approval")
    await sim.call(api.ApproveTaskRequest(id=id))
    await assert_phase(sim, id, "running")
    await sim.restart()
    await assert_phase(sim, id, "running")
    assert [task.id for task in sim.state.tasks.values() if task.lane is None] == [id]
    assert not sim.state.waiting_on


@pytest.mark.both_stores
async def test_phases_combine_with_each_other_with_other_filters_and_with_paging(sim):
    await sim.add_node("a")
    running, queued = await sim.submit_many([spec(), spec(labels={"team": "x"})])
    blocked = await sim.submit(after=[running, queued], labels={"team": "x"})
    pipeline = await start_pipeline(sim)

    async def ids(*words, **more):
        return [row.id for row in await listed(sim, *words, **more)]

    assert await ids("running", "blocked") == [running, blocked, pipeline]
    assert await ids("running", statuses=[tasks.TASK_STATUS_PENDING]) == [pipeline]
    assert await ids("running", "blocked", labels={"team": "x"}) == [blocked]
    assert await ids("running", dead_letter=True) == []
    page = await listed(sim, "running", "blocked", size=2)
    assert await ids("running", "blocked", beyond=page[-1].seq) == [pipeline]


async def test_a_submission_stream_names_the_phases_of_tasks_that_are_not_queued(sim):
    specs = [spec(after=["unknown"]), spec(), spec(approval=True), spec(start_at=timestamp(START + 5))]
    response = await sim.call(api.StreamSubmissionsRequest(request_id="1", specs=specs, independent=True))
    assert list(response.refusals) == [0]
    assert response.phases == {2: phase("awaiting_approval"), 3: phase("scheduled")}


async def test_every_call_that_returns_tasks_gives_their_phase(client):
    held = (await client.call(api.SubmitTaskRequest(spec=spec(approval=True)))).task
    blocked = (await client.call(api.SubmitTaskRequest(spec=spec(after=[held.id])))).task
    assert (held.phase, blocked.phase) == (phase("awaiting_approval"), phase("blocked"))
    wanted = api.TaskFilter(phases=[phase("blocked")])
    found = (await client.call(api.ListTasksRequest(filter=wanted))).tasks
    assert [(task.id, task.phase) for task in found] == [(blocked.id, blocked.phase)]
    assert (await client.call(api.CancelTaskRequest(id=held.id))).task.phase == phase("cancelled")

    started = await client.call(CreatePipelineRequest(spec=PipelineSpec(goal="build", executor="absent")))
    assert started.task.phase == phase("running")
    for word, count in (("running", 1), ("completed", 0)):
        assert len((await client.call(ListPipelinesRequest(phases=[phase(word)]))).pipelines) == count
