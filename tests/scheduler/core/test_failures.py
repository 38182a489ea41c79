import pytest

from taskyard._support.times import seconds
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.task_pb2 import Budget, Usage
from taskyard_scheduler.core.tasks.retries import FAILURES
from tests.support.programs import ROOT
from tests.support.simulation import spec

BROKE, QUOTA = tasks.FAILURE_CODE_EXECUTOR_FAILED, tasks.FAILURE_CODE_QUOTA_EXCEEDED


async def waits(sim, node, count, **fields):
    id, found = await sim.submit(max_attempts=99, **fields), []
    for _ in range(count):
        await node.fail(BROKE)
        found.append(seconds((await sim.get(id)).next_retry_at) - sim.now)
        assert not node.tasks
        await sim.pass_time(found[-1] + 0.001)
    return found


async def test_backoff_doubles_with_jitter_up_to_ten_minutes(sim):
    found = await waits(sim, await sim.add_node("a"), 12)
    fulls = [min(2 * 2**number, 600) for number in range(12)]
    assert all(full / 2 <= wait <= full for wait, full in zip(found, fulls, strict=True))
    assert found[-1] != found[-2]


async def test_linear_backoff_is_thirty_seconds_an_attempt_up_to_ten_minutes(sim):
    found = await waits(sim, await sim.add_node("a"), 22, backoff=tasks.BACKOFF_LINEAR)
    assert [round(wait) for wait in found] == [min(30 * number, 600) for number in range(1, 23)]


async def test_a_retry_prefers_another_node_even_a_dearer_one(sim):
    cheap, dear = await sim.add_node("cheap"), await sim.add_node("dear", cost=5)
    id = await sim.submit()
    await cheap.fail(BROKE)
    assert (await sim.blocker(id)).kind == tasks.BLOCKER_KIND_BACKOFF
    await sim.pass_time(2)
    assert dear.tasks == [id]


async def test_the_remedy_for_an_unreachable_model_names_allow_hosts(sim):
    node = await sim.add_node("a")
    id = await sim.submit(max_attempts=1)
    await node.fail(tasks.FAILURE_CODE_TRANSIENT)
    assert "allow_hosts" in (await sim.call(api.ExplainTaskRequest(id=id))).remedy


async def test_a_dead_letter_is_requeued_with_its_history(sim):
    node = await sim.add_node("a")
    id = await sim.submit(max_attempts=1)
    await node.fail(BROKE)
    assert (await sim.call(fleet.GetStatusRequest())).dead_letter == 1
    assert f"taskyard retry {id[:8]}" in (await sim.call(api.ExplainTaskRequest(id=id[:4]))).remedy
    await sim.call(api.RetryTasksRequest(ids=[id]))
    await node.finish()
    kinds = [events.EventType.Name(event.type)[11:] for event in await sim.history(id)]
    assert kinds == ["CREATED", "PICKED_UP", "FAILED", "RETRIED", "PICKED_UP", "COMPLETED"]
    assert not (await sim.get(id)).HasField("failure")
    assert "only a failed" in (await sim.refusal(api.RetryTasksRequest(ids=[id]))).message


def test_every_failure_code_has_a_rule_and_is_documented():
    page = (ROOT / "docs/reference/failures.md").read_text()
    for name, code in tasks.FailureCode.items()[1:]:
        assert code in FAILURES
        assert f"`{name.removeprefix('FAILURE_CODE_').lower()}`" in page


@pytest.mark.both_stores
async def test_a_quota_stop_parks_the_account_everywhere_then_one_task_probes(sim):
    agent = ExecutorOffer(name="agent", account="team")
    first = await sim.add_node("a", 1, [agent])
    ids = await sim.submit_many([spec(executor="agent")] * 20)
    await first.fail(QUOTA, retry_after=10)
    second = await sim.add_node("b", 5, [ExecutorOffer(name="twin", account="team"), agent])
    twin = await sim.submit(executor="twin")
    await sim.restart()
    await first.connect()
    await second.connect()
    await sim.pass_time(9)
    assert not first.tasks + second.tasks
    assert (await sim.blocker(twin)).kind == tasks.BLOCKER_KIND_QUOTA

    await sim.pass_time(1)
    assert second.tasks + first.tasks == [ids[0]]
    await second.fail(QUOTA, retry_after=10)
    await sim.pass_time(10)
    assert first.tasks + second.tasks == [ids[1]]
    assert "testing whether" in (await sim.blocker(twin)).message
    await (first if first.tasks else second).update(ids[1], usage=Usage(output_tokens=1))
    assert len(first.tasks + second.tasks) == 6
    task = await sim.get(ids[0])
    assert (task.attempts, task.runs) == (0, 2)


async def test_a_node_parks_an_account_for_its_whole_workspace_and_no_other(sim):
    ours, theirs = await sim.add_node("ours", projects=["default"]), []
    for project in ("web", "api"):
        await sim.add_project(project)
        theirs.append(node := await sim.add_node(project, projects=[project]))
        node.workspace = "rival"
        await node.connect()
    await sim.submit("web")
    await theirs[0].fail(QUOTA, retry_after=3600)
    assert "rival/echo" in (await sim.blocker(await sim.submit("api"), "api")).message
    assert [await sim.submit()] == ours.tasks


async def test_a_fallback_is_used_while_the_executor_is_parked_but_not_while_it_is_busy(sim):
    main, spare = await sim.add_node("a", 1, ["agent"]), await sim.add_node("b", 2, ["spare"])
    ids = await sim.submit_many([spec(executor="agent", fallback_executors=["spare"])] * 2)
    assert not spare.tasks
    await main.fail(QUOTA, retry_after=3600)
    assert spare.tasks == ids
    assert (await sim.get(ids[0])).executor == "spare"


async def test_a_rejected_login_parks_that_executor_on_that_node_only(sim):
    node = await sim.add_node("a", 2, ["agent", "echo"])
    id = await sim.submit(executor="agent")
    await node.fail(tasks.FAILURE_CODE_CREDENTIAL_REJECTED)
    assert (await sim.blocker(id)).kind == tasks.BLOCKER_KIND_CREDENTIAL
    (listed,) = (await sim.call(fleet.ListNodesRequest())).nodes
    assert [(each.executor, each.message) for each in listed.parked_executors] == [("agent", "it broke")]
    assert [await sim.submit()] == node.tasks
    await sim.pass_time(900)
    assert id in node.tasks
    await node.fail(tasks.FAILURE_CODE_CREDENTIAL_REJECTED, id)
    assert (await sim.add_node("b", 1, ["agent"])).tasks == [id]
    assert (await sim.get(id)).attempts == 1


async def test_a_tasks_budget_spans_its_attempts_and_stops_it_mid_run(sim):
    node = await sim.add_node("a")
    id = await sim.submit(budget=Budget(tokens=1000))
    for total in (300, 300, 600):
        await node.update(id, usage=Usage(input_tokens=total))
    await node.fail(BROKE, usage=Usage(input_tokens=600))
    await sim.pass_time(2)
    await node.update(id, usage=Usage(input_tokens=300, output_tokens=150))
    task = await sim.get(id)
    assert not node.tasks
    assert task.failure.code == tasks.FAILURE_CODE_BUDGET_EXCEEDED
    assert (task.usage.input_tokens, task.usage.output_tokens) == (900, 150)

    assert "larger budget" in (await sim.refusal(api.RetryTasksRequest(ids=[id]))).message
    await sim.call(api.RetryTasksRequest(ids=[id], budget=Budget(tokens=5000)))
    await node.update(id, usage=Usage(input_tokens=2000))
    assert node.tasks == [id]


async def test_a_spent_budget_waits_for_the_nodes_checkpoint_across_a_restart(sim):
    node = await sim.add_node("a", features=["stops"])
    id = await sim.submit(budget=Budget(tokens=10))
    await node.update(id, usage=Usage(input_tokens=20))
    await sim.restart()
    await node.connect()
    assert node.stops == [id, id]
    await node.finish(checkpoint=tasks.Checkpoint(bundle_artifact_id="late"))
    task = await sim.get(id)
    assert (task.failure.code, task.checkpoint.bundle_artifact_id) == (
        tasks.FAILURE_CODE_BUDGET_EXCEEDED,
        "late",
    )


async def test_a_retry_waits_briefly_for_the_checkpoint_of_a_cancelled_run(sim):
    node = await sim.add_node("a", slots=2, features=["stops"])
    for is_heard in (True, False):
        token = node.token(id := await sim.submit())
        await sim.call(api.CancelTaskRequest(id=id))
        await sim.call(api.RetryTasksRequest(ids=[id]))
        await node.beat()
        assert list(node.held) == [token] and id in node.stops
        assert "saving its work" in (await sim.blocker(id)).message
        if is_heard:
            await node.report(id, token, checkpoint=tasks.Checkpoint(bundle_artifact_id="late"))
            assert (await sim.get(id)).checkpoint.bundle_artifact_id == "late"
            assert await node.finish() == id
        else:
            early = tasks.Checkpoint(bundle_artifact_id="before its artifacts")
            await node.send(updates=[{"task_id": id, "attempt_token": token, "checkpoint": early}])
            await sim.pass_time(30)
            task = await sim.get(id)
            assert (task.runs, task.checkpoint) == (2, early)


async def test_a_budget_in_dollars_alone_stops_a_run_that_has_no_prices(sim):
    await sim.add_project("frugal", daily_budget=Budget(cost_usd=1))
    node, unpriced = await sim.add_node("a"), Usage(input_tokens=10, unpriced_tokens=10)
    for project, budget in (("frugal", None), ("default", Budget(cost_usd=5))):
        id = await sim.submit(project, budget=budget)
        await node.update(id, usage=unpriced)
        assert "`prices`" in (await sim.get(id, project)).failure.message and not node.tasks

    await sim.call(api.RetryTasksRequest(ids=[id]))
    await node.update(id, usage=Usage(input_tokens=10, cost_usd=0.1))
    await node.finish()
    for budget in (None, Budget(cost_usd=5, tokens=100)):
        await node.update(id := await sim.submit(budget=budget), usage=unpriced)
        assert await node.finish() == id


async def test_a_projects_daily_budget_pauses_its_work_until_midnight(sim):
    await sim.add_project("frugal", daily_budget=Budget(cost_usd=1))
    node = await sim.add_node("a")
    id = await sim.submit("frugal")
    await node.update(id, usage=Usage(cost_usd=1.5))
    await sim.restart()
    await node.connect()
    blocker = await sim.blocker(id, "frugal")
    assert not node.tasks
    assert blocker.kind == tasks.BLOCKER_KIND_BUDGET
    assert "$1.5 of its budget of $1" in blocker.message
    await sim.pass_time(seconds(blocker.until) - sim.now)
    assert node.tasks == [id]
    assert (await sim.get(id, "frugal")).attempts == 1
