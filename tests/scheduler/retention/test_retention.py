import asyncio
import time
from functools import partial

import pytest
from sqlalchemy import func, select

from taskyard import TaskSpec
from taskyard.errors import Code
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_SOURCE, Artifact
from taskyard.v1.schedule_service_pb2 import Schedule
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, TASK_STATUS_FAILED, TASK_STATUS_PENDING, Result
from taskyard.v1.task_service_pb2 import CancelTaskRequest, RetryTasksRequest
from taskyard_common.internal.v1.landing_pb2 import Resolver
from taskyard_scheduler.core import machine
from taskyard_scheduler.core.features.landing.resolving import RESOLVERS
from taskyard_scheduler.core.features.pull_requests.records import PULL_REQUESTS
from taskyard_scheduler.core.model.state import Policy, State
from taskyard_scheduler.core.shared.reads import load_tasks
from taskyard_scheduler.core.tasks import lifecycle
from taskyard_scheduler.retention import horizon
from taskyard_scheduler.retention.sweep import Periods, Sweep
from taskyard_scheduler.store import schema
from taskyard_scheduler.store.artifacts.blobs import DatabaseBlobs
from taskyard_scheduler.store.artifacts.index import Artifacts
from taskyard_scheduler.store.events import project_events
from taskyard_scheduler.store.loading import answer, load_state
from taskyard_scheduler.store.writes import Mode, every_column, writes_for
from tests.support.calls import echo, refusal
from tests.support.repos import make_repo
from tests.support.simulation import Simulation, spec
from tests.support.waiting import eventually

pytestmark = pytest.mark.both_stores

LONG_AGO = time.time() - 1000


class Past:
    """A store's history, written through the core and swept as the leader would."""

    def __init__(self, store):
        self.store, self.state = store, State(Policy(), LONG_AGO, bytes)
        self.artifacts = Artifacts(store, DatabaseBlobs(store))
        self.before_step = []

    async def commit(self, more=()):
        await self.store.commit([*writes_for(machine.take_changes(self.state)), *more])

    async def add(self, name, finished=True, after=(), checkpoint="", **fields):
        """A task with a log, and an artifact that has its name for an id."""
        state, spec = self.state, TaskSpec(executor="x", prompt=name, idempotency_key=name, **fields)
        task = lifecycle.create(state, state.projects["default"], spec, "test")
        state.changes.dependencies += [(task.seq, place, each.seq) for place, each in enumerate(after)]
        task.edit_notes().task.checkpoint.bundle_artifact_id = checkpoint
        if finished:
            lifecycle.cancel(state, task, "test", "")
        await self.commit([(every_column(Mode.INSERT, schema.log_chunks), [(task.seq, 1, 1, 1, b"x")])])
        await self.upload(name, task.seq)
        return task

    async def upload(self, id, seq=0):
        async def chunks():
            yield b"x"

        artifact = Artifact(id=id, kind=0 if seq else ARTIFACT_KIND_SOURCE)
        await self.artifacts.save(artifact, "default", seq, chunks())

    async def retry(self, task):
        await self.drive(load_tasks(self.state, [task.seq]))
        lifecycle.revive(self.state, self.state.tasks[task.seq], lifecycle.Event())
        await self.commit()

    async def drive(self, steps):
        with pytest.raises(StopIteration):
            steps.send(await answer(self.store, next(steps)))

    async def sweep(self, **periods):
        async def step(transaction):
            while self.before_step:
                await self.before_step.pop()
            await self.commit(await transaction(self.store, self.state))

        await Sweep(self.store, step, Periods(**periods), time.time()).run()
        await self.artifacts.delete_abandoned(1)

    async def left(self, column):
        return {row[0] for row in await self.store.rows(select(column))}


@pytest.fixture
async def past(store):
    past = Past(store)
    await load_state(store, past.state)
    return past


async def test_events_that_share_a_row_go_with_their_own_tasks(past):
    state = past.state
    made = [
        lifecycle.create(state, state.projects["default"], TaskSpec(executor="x"), "") for _ in range(300)
    ]
    kept = made.pop(150)
    for task in made:
        lifecycle.cancel(state, task, "test", "")
    await past.commit()

    await past.sweep(tasks=1)
    found, _, _ = await project_events(past.store, "default", 0, 100)
    assert [event.task_id for event in found] == [kept.id]
    assert await past.store.value(select(func.count()).select_from(schema.events)) == 1

    lifecycle.cancel(state, kept, "test", "")
    await past.commit()
    await past.sweep(tasks=1)
    assert not await past.left(schema.events.c.sequence)


async def test_only_what_is_old_and_not_needed_goes(past):
    source, planned = "5" * 32, "6" * 32
    for id in (source, planned, "unused"):
        await past.upload(id)
    await past.add("old", labels={"taskyard/pipeline": "over"})
    dependency, followed, _ = [await past.add(name) for name in ("dependency", "followed", "ancestor")]
    await past.add("piped", labels={"taskyard/pipeline": "going"})
    await past.add(
        "waiting", False, [dependency], "ancestor", follows=followed.id, source={"bundle_artifact_id": source}
    )
    schedule = Schedule(spec={"source": {"bundle_artifact_id": planned}, "prompt": "not unused"})
    rows = [
        ("pipeline", "going", True, None, b""),
        ("pipeline", "over", False, None, b""),
        ("schedule", "nightly", True, None, schedule.SerializeToString()),
    ]
    await past.commit([(every_column(Mode.INSERT, schema.documents), rows)])
    past.state.now = time.time()
    young, past.state.now = await past.add("young"), LONG_AGO
    await past.add("step of the young", labels={"taskyard/pipeline": young.id})
    every = await past.left(schema.specs.c.title)
    kept = every - {"old", "ancestor"}

    await past.sweep()
    assert await past.left(schema.artifacts.c.id) == every | {source, planned, "unused"}
    await past.sweep(logs=100, artifacts=100)
    assert await past.left(schema.specs.c.title) == every
    assert len(await past.left(schema.log_chunks.c.task_seq)) == len(kept)
    await past.sweep(tasks=100)
    assert await past.left(schema.specs.c.title) == await past.left(schema.idempotency_keys.c.key) == kept
    for column in (schema.artifacts.c.id, schema.artifact_chunks.c.artifact_id):
        assert await past.left(column) == kept | {"ancestor", source, planned}
    assert await past.left(schema.events.c.task_seq) == await past.left(schema.tasks.c.seq)
    assert await past.left(schema.labels.c.value) == {"going", young.id}
    assert await past.left(schema.documents.c.key) & {"going", "over"} == {"going"}


async def test_a_task_that_waited_long_keeps_all_that_it_names_for_its_own_period(past):
    for id in ("source", "attached", "their source", "unused"):
        await past.upload(id)
    dependency, _ = await past.add("dependency"), await past.add("ancestor")
    followed = await past.add("followed", source={"bundle_artifact_id": "their source"})
    own = {"source": {"bundle_artifact_id": "source"}, "attachments": [{"artifact_id": "attached"}]}
    task = await past.add("waited", False, [dependency], "ancestor", follows=followed.id, **own)
    past.state.now = time.time() - 50
    lifecycle.cancel(past.state, task, "test", "")
    await past.commit()
    every = await past.left(schema.artifacts.c.id)

    await past.sweep(tasks=100)
    assert await past.left(schema.artifacts.c.id) == every - {"unused"}
    assert await past.left(schema.specs.c.title) == {"waited", "dependency", "followed"}
    await past.sweep(tasks=10)
    assert not await past.left(schema.artifacts.c.id) and not await past.left(schema.tasks.c.seq)


async def test_an_open_pull_requests_tasks_stay_until_it_has_ended(past):
    task, _ = await past.add("reviewed"), await past.add("other")
    past.state.save(PULL_REQUESTS, task.id, PULL_REQUESTS.type(record={"tasks": [{"id": task.id}]}))
    await past.commit()
    await past.sweep(tasks=1)
    assert await past.left(schema.artifacts.c.id) == {"reviewed"}
    past.state.delete(PULL_REQUESTS, task.id)
    await past.commit()
    await past.sweep(tasks=1)
    assert not await past.left(schema.tasks.c.id)


async def test_a_task_from_the_future_does_not_end_the_sweep(past, monkeypatch):
    monkeypatch.setattr("taskyard_scheduler.retention.sweep._STEP_TASKS", 1)
    past.state.now = time.time() + 10**7
    await past.add("future")
    past.state.now = LONG_AGO
    await past.add("old")
    await past.sweep(tasks=100)
    assert await past.left(schema.specs.c.title) == {"future"}


async def test_retention_follows_a_leaping_clock_slowly(store, monkeypatch):
    async def horizon_at(now, elapsed):
        monkeypatch.setattr(horizon, "time", type("Clock", (), {"time": lambda: now}))
        return await horizon.advance(store, elapsed)

    start, year = 1_800_000_000, 365 * 86_400
    assert await horizon_at(start, 0) == start
    assert await horizon_at(start + 600, 600) == start + 600
    assert await horizon_at(start + year, 600) == start + 600 + 24 * 600
    assert await horizon_at(start - year, 600) == start - year
    assert await horizon_at(start + 2400, 600) == start + 2400


async def test_a_retry_or_a_new_dependent_just_before_a_step_saves_its_task(past):
    needed_again = await past.add("needed again")
    retried, wanted = await past.add("retried", after=[needed_again]), await past.add("wanted")
    await past.add("old")
    past.before_step = [past.retry(retried), past.add("new", False, [wanted])]
    await past.sweep(tasks=100)
    kept = {"needed again", "retried", "wanted", "new"}
    assert await past.left(schema.specs.c.title) == await past.left(schema.artifacts.c.id) == kept
    assert await past.store.value(select(func.count()).select_from(schema.log_chunks)) == 4


async def test_a_dependent_that_lost_another_dependency_does_not_block_a_retry(store):
    sim = Simulation(store)
    await sim.restart()
    graph = {"old": [], "cause": [], "orphan": ["old", "cause"], "below": ["orphan"], "child": ["cause"]}
    old, cause, orphan, below, child = await sim.submit_many(
        [spec(name=n, after=on) for n, on in graph.items()]
    )
    sim.now = sim.state.now = LONG_AGO
    await (await sim.add_node("a")).finish(old)
    sim.now = sim.state.now = time.time()
    await sim.call(CancelTaskRequest(id=cause))

    async def step(transaction):
        await store.commit(await transaction(store, sim.state))

    await Sweep(store, step, Periods(tasks=500, artifacts=0), time.time() + 1).run()
    assert (await sim.call(RetryTasksRequest(ids=[cause]))).revived == 1
    statuses = [(await sim.get(id)).status for id in (orphan, below, child)]
    assert statuses == [TASK_STATUS_FAILED, TASK_STATUS_FAILED, TASK_STATUS_PENDING]
    assert "has been deleted" in (await sim.refusal(RetryTasksRequest(ids=[orphan]))).message


async def test_a_task_that_waits_on_a_finished_pipeline_keeps_its_steps(past):
    needed, unneeded = await past.add("needed"), await past.add("unneeded")
    await past.add("merge step", labels={"taskyard/pipeline": needed.id})
    await past.add("other step", labels={"taskyard/pipeline": unneeded.id})
    await past.add("delivery", False, [needed])
    await past.sweep(tasks=100)
    assert await past.left(schema.artifacts.c.id) == {"needed", "merge step", "delivery"}


async def test_what_rebases_previews_and_resolvers_name_is_kept_until_they_end(past):
    named = {"work", "preview patch", "line patch", "conversation"}
    for name in (*named, "unnamed"):
        await past.add(name)
    rebase = await past.add("rebase", False, rebase={"work": {"bundle_artifact_id": "work"}})
    delivery = await past.add("delivery", False)
    shown = Result(patch_artifact_id="preview patch", line={"patch_artifact_id": "line patch"})
    delivery.result = shown.SerializeToString()
    past.state.touch(delivery)
    resolver = Resolver(conversation={"conversation_artifact_id": "conversation"})
    past.state.save(RESOLVERS, str(delivery.seq), resolver)
    await past.commit()
    await past.sweep(tasks=100)
    assert await past.left(schema.artifacts.c.id) == named | {"rebase", "delivery"}

    for task in (rebase, delivery):
        lifecycle.cancel(past.state, task, "test", "")
    await past.commit()
    await past.sweep(tasks=100)
    assert not await past.left(schema.artifacts.c.id)


async def test_a_running_scheduler_keeps_its_counts_right(new_yard):
    yard = new_yard(keep_tasks_days=1 / 86_400).start()
    yard.start_node()
    async with yard.client() as client:
        held = echo("held", approval=True, name="held")
        specs = [held, echo("doomed", after=["held"])]
        specs += [
            echo("kept", name="kept"),
            TaskSpec(executor="x", prompt="waiting", after=["kept"]),
        ]
        rejected, _, kept, waiting, *rest = await client.submit_many(specs + [echo("x")] * 600)
        await client.reject(rejected.id)

        async def only_two_are_left():
            await asyncio.sleep(0.2)
            return {task.id async for task in client.list_tasks()} == {kept.id, waiting.id}

        await eventually(only_two_are_left)
        status = await client.status()
        assert (status.tasks, status.dead_letter) == (type(status.tasks)(pending=1, completed=1), 0)
        assert (await client.get(kept.id)).status == TASK_STATUS_COMPLETED
        assert (await refusal(client.get(rest[0].id))).code is Code.NOT_FOUND


async def test_a_task_that_builds_on_deleted_work_fails_at_once(new_yard, tmp_path):
    script = partial(TaskSpec, executor="sh", repo=str(make_repo(tmp_path / "repo")))
    yard = new_yard(keep_artifacts_days=1 / 86_400).start()
    yard.start_node('isolation = "host"\nrepos = ["/*"]\nexecutors.sh = { kind = "cmd", argv = ["sh"] }')
    async with yard.client() as client:
        first = await client.wait((await client.submit(script(prompt="touch a"))).id)

        async def deleted():
            return not [each async for each in client.artifacts(first.id)]

        await eventually(deleted)
        second = await client.submit(script(prompt="ls", follows=first.id))
        second = await client.wait(second.id)
    assert second.runs == 1 and "no longer stored" in second.failure.message
