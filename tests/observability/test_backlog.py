"""The counts that are kept as tasks change, against a look at every task."""

from collections import Counter

import pytest

from taskyard.v1.task_pb2 import BlockerKind, Usage
from taskyard_scheduler.core.dispatch.blockers import Explainer
from taskyard_scheduler.core.model.record import PENDING
from taskyard_scheduler.store.tasks import read_rows, task_from
from taskyard_scheduler.telemetry.metrics import Metrics
from tests.scheduler.core.storm import Storm
from tests.scheduler.pipelines.played import Played, agent, subtask
from tests.support.simulation import Simulation, spec

# Those whose counts may differ from explain, as docs/reference/monitoring.md says, go under one name.
KINDS = {"approval": "approval", "dependency": "not ready", "delay": "not ready", "backoff": "not ready"}


class Observed(Simulation):
    def __init__(self, store, seed=0):
        super().__init__(store, seed)
        self.replica.observers.append(metrics := Metrics(self.replica))
        self.totals = metrics._totals

    async def backlog(self):
        return (await self.state.queue.count())[0]

    def total(self, name, **labels):
        samples = [each for metric in self.totals.metrics() for each in metric.samples]
        named = [each for each in samples if each.name == f"taskyard_{name}"]
        return sum(each.value for each in named if labels.items() <= each.labels.items())


@pytest.mark.parametrize("seed", range(3))
async def test_the_backlog_agrees_with_explain_and_every_run_is_counted_once(store, seed):
    sim = Observed(store, seed)
    storm = Storm(sim, seed)
    await storm.begin()
    sim.autocommit = False
    for _ in range(200):
        await storm.step()
        if storm.chance(0.5):
            await sim.commit()
            counted, explained, explainer = Counter(), Counter(), Explainer(sim.state)
            for (project, blocker), count in (await sim.backlog()).items():
                counted[project, KINDS.get(blocker)] += count
            for task in sim.state.tasks.values():
                if task.status == PENDING:
                    kind = BlockerKind.Name(next(explainer.blockers(task)).kind)
                    explained[task.project, KINDS.get(kind.removeprefix("BLOCKER_KIND_").lower())] += 1
            assert counted == explained

    await sim.commit()
    for node in sim.nodes:
        await node.disconnect()
    await storm.calm_down()
    assert not await sim.backlog() and not sim.state.queue.ready_at
    assert sim.total("queue_wait_seconds_count") == sim.total("runs_total") > 10
    assert sim.total("runs_total", outcome="completed") == sim.total(
        "tasks_finished_total", status="completed"
    )
    stored = await read_rows(store, list(range(sim.state.first_task, sim.state.last_task + 1)))
    assert sim.total("tokens_total", kind="input") == sum(task_from(row).usage.input_tokens for row in stored)


async def test_queue_wait_starts_when_a_task_is_ready_and_run_time_when_it_is_given_out(store):
    sim = Observed(store)
    await sim.restart()
    await sim.pass_time(1)
    first, second = await sim.submit_many([spec(name="first"), spec(after=["first"])])
    await sim.pass_time(7)
    node = await sim.add_node("n")
    await sim.pass_time(100)
    await node.finish(first)
    await sim.pass_time(20)
    await node.finish(second)
    assert (sim.total("queue_wait_seconds_sum"), sim.total("run_seconds_sum")) == (7, 120)
    assert sim.total("run_seconds_bucket", le="60.0") == 1


async def test_a_batch_whose_commit_fails_is_counted_only_when_it_is_sent_again(store):
    sim = Observed(store)
    await sim.restart()
    node = await sim.add_node("n")
    id = await sim.submit()
    token = node.token(id)
    sim.autocommit = False
    await node.finish(id, usage=Usage(cost_usd=2))
    await sim.submit()
    sim.leader.apply_stage.close_batch()

    sim.autocommit = True
    await sim.restart()
    node.held[token] = id
    await node.connect(reconnected=True)
    await node.finish(id, usage=Usage(cost_usd=2))
    names = ("tasks_submitted_total", "tasks_finished_total", "runs_total", "cost_usd_total")
    assert [sim.total(name) for name in names] == [1, 1, 1, 2]


async def test_a_pipelines_own_task_is_neither_a_run_nor_a_second_charge(store):
    sim = Observed(store)
    await sim.restart()
    node = await sim.add_node(
        "n", 5, [agent("codex"), "taskyard/land"], repos=["/repo"], features=["landing"]
    )
    played = Played(sim, node)
    await played.start()
    assert await sim.backlog() == {(sim.state.projects["default"], "pipeline"): 1}
    await played.plan(subtask("a"), usage=Usage(cost_usd=2))
    await played.complete("a")
    for name in await played.running():
        await played.finish(name)
    assert not sim.state.tasks and not await sim.backlog()
    assert sim.total("runs_total") == sim.total("tasks_finished_total") - 1
    assert sim.total("cost_usd_total") == 2
