"""What the scheduler guarantees to bridges."""

import pytest

from taskyard.errors import Code
from taskyard.v1 import pull_request_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.node_service_pb2 import Heartbeat
from taskyard.v1.schedule_service_pb2 import CreateScheduleRequest, ListSchedulesRequest
from taskyard.v1.task_pb2 import Checkpoint, PullRequest
from taskyard.v1.task_service_pb2 import AmendTaskRequest, RetryTasksRequest
from taskyard_common.pull_requests import LEASE_LOST, NO_BRIDGE, address
from tests.support.simulation import spec

REPO, SHA = "https://github.com/acme/app.git", "a" * 40
ONE, OTHER = (api.BridgeLease(name="pulls", holder=each) for each in ("one", "other"))


async def holds(sim, lease):
    request = api.LeaseBridgeRequest(lease=lease, duration={"seconds": 30}, repos=["git@github.com:Acme/app"])
    return (await sim.call(request)).held


async def records(sim):
    return list((await sim.call(api.ListPullRequestsRequest(lease=ONE))).records)


def update(record, state=tasks.PULL_REQUEST_STATE_OPEN, **more):
    pull = PullRequest(task_id=record.pull_request.task_id, state=state, number=1)
    return api.UpdatePullRequestRequest(lease=ONE, pull_request=pull, version=record.version, **more)


@pytest.fixture
async def node(sim):
    return await sim.add_node("a", repos=[REPO])


@pytest.fixture
async def done(sim, node):
    await sim.submit(repo=REPO, pull_request=True, budget={"cost_usd": 5})
    return await node.finish(checkpoint=Checkpoint(commit_sha="b" * 40, conversation_id="first"))


async def test_a_lease_has_one_holder_through_a_restart_until_it_runs_out(sim, done):
    assert (await sim.refusal(api.OpenPullRequestRequest(id=done))).reason == NO_BRIDGE
    assert await holds(sim, ONE)
    (record,) = await records(sim)
    await sim.pass_time(20)
    await sim.restart()
    await sim.pass_time(20)
    assert not await holds(sim, OTHER)
    await sim.pass_time(11)
    assert await holds(sim, OTHER)
    assert (await sim.refusal(update(record))).reason == LEASE_LOST


async def test_a_follow_up_starts_once_from_the_branch_and_ends_with_the_pull_request(sim, done):
    await holds(sim, ONE)
    (record,) = await records(sim)
    asked = api.PullRequestFollowUp(task_id=done, prompt="Fix", head_sha=SHA, base_sha=SHA, max_cost_usd=2)
    record = (await sim.call(request := update(record, follow_up=asked))).record
    assert (await sim.refusal(request)).code is Code.ABORTED
    await sim.restart()
    task = await sim.get(record.pull_request.latest_task_id)
    assert (task.checkpoint.commit_sha, task.checkpoint.conversation_id) == (SHA, "first")
    assert task.spec.automatic and task.spec.budget.cost_usd == 2

    await sim.call(update(record, tasks.PULL_REQUEST_STATE_MERGED))
    assert "was merged" in (await sim.get(task.id)).failure.message and not await records(sim)
    later = await sim.get((await sim.call(AmendTaskRequest(id=done, text="More"))).task.id)
    assert (later.pull_request.task_id, later.pull_request.number) == (later.id, 0)


async def test_an_amendment_is_not_held_to_what_was_left_of_the_cap(sim, node, done):
    await holds(sim, ONE)
    asked = api.PullRequestFollowUp(task_id=done, prompt="Fix", head_sha=SHA, base_sha=SHA, max_cost_usd=0.1)
    await sim.call(update(*await records(sim), follow_up=asked))
    await node.finish()
    later = await sim.get((await sim.call(AmendTaskRequest(id=done, text="More"))).task.id)
    assert (later.spec.budget.cost_usd, later.pull_request.task_id) == (5, done)


async def test_the_cap_counts_tokens_that_have_no_price_at_a_dollar_a_million(sim, node):
    await sim.submit(repo=REPO, pull_request=True)
    done = await node.finish(checkpoint=Checkpoint(commit_sha="b" * 40))
    await holds(sim, ONE)
    asked = api.PullRequestFollowUp(task_id=done, prompt="Fix", head_sha=SHA, base_sha=SHA, max_cost_usd=20)
    await sim.call(update(*await records(sim), follow_up=asked))
    (id,) = node.tasks
    await node.update(id, usage=tasks.Usage(input_tokens=19 * 10**6, unpriced_tokens=19 * 10**6))
    assert node.tasks == [id]
    await node.update(id, usage=tasks.Usage(input_tokens=21 * 10**6, unpriced_tokens=21 * 10**6))
    assert "bring it to $21" in (await sim.get(id)).failure.message


async def test_a_tasks_own_budget_does_not_count_them_so(sim, node):
    await sim.submit(repo=REPO, pull_request=True, budget=tasks.Budget(cost_usd=2, tokens=10**7))
    done = await node.finish(checkpoint=Checkpoint(commit_sha="b" * 40))
    await holds(sim, ONE)
    asked = api.PullRequestFollowUp(task_id=done, prompt="Fix", head_sha=SHA, base_sha=SHA, max_cost_usd=20)
    await sim.call(update(*await records(sim), follow_up=asked))
    (id,) = node.tasks
    await node.update(id, usage=tasks.Usage(input_tokens=3 * 10**6, unpriced_tokens=3 * 10**6))
    assert node.tasks == [id]


async def test_a_path_falls_to_the_bridge_of_the_remote_that_its_node_tells_of(sim):
    early = await sim.submit(repo="/app", pull_request=True)
    node = await sim.add_node("a", repos=["/app"])
    await node.send(heartbeat=Heartbeat(local={"repositories": [{"path": "/app", "remote": REPO}]}))
    late = await sim.submit(repo="/app")
    for id in (early, late):
        await node.finish(id, checkpoint=Checkpoint(commit_sha=SHA))
    await holds(sim, ONE)
    await sim.call(api.OpenPullRequestRequest(id=late))
    await sim.restart()  # The node is away, and what it told is forgotten.
    assert {each.pull_request.task_id for each in await records(sim)} == {early, late}


async def test_a_schedule_warns_while_no_bridge_serves_it(sim, node):
    schedule = {"name": "nightly", "cron": "0 3 * * *", "spec": spec(repo=REPO, pull_request=True)}
    (warning,) = (await sim.call(CreateScheduleRequest(schedule=schedule))).schedule.warnings
    assert "taskyard bridge github acme/app" in warning
    await holds(sim, ONE)
    assert not (await sim.call(ListSchedulesRequest())).schedules[0].warnings


async def test_only_completed_work_is_offered_to_a_bridge(sim, node):
    await holds(sim, ONE)
    id = await sim.submit(repo=REPO, pull_request=True, max_attempts=1)
    await node.fail(tasks.FAILURE_CODE_EXECUTOR_FAILED)
    assert not await records(sim)
    assert "retry it first" in (await sim.refusal(api.OpenPullRequestRequest(id=id))).message
    await sim.call(RetryTasksRequest(ids=[id]))
    await node.finish(checkpoint=Checkpoint(commit_sha=SHA))
    assert [each.pull_request.task_id for each in await records(sim)] == [id]


@pytest.mark.parametrize(
    "url",
    [
        REPO,
        "git@github.com:acme/app.git",
        "ssh://git@github.com:22/Acme/app",
        "https://me@github.com/acme/app/",
    ],
)
def test_a_repositorys_urls_have_one_address(url):
    assert address(url) == "github.com/acme/app"
