"""What a feature makes of one project's tasks later, or keeps after them, is bounded too."""

from taskyard.v1 import pull_request_service_pb2 as pulls
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.webhook_service_pb2 import CreateWebhookRequest
from taskyard.webhooks import NEEDS_APPROVAL
from taskyard_common.features import FEATURES
from taskyard_scheduler.core.features.best_of import pacing
from taskyard_scheduler.core.features.pull_requests import records
from taskyard_scheduler.core.tasks import backlog
from tests.scheduler.core.test_tenants import lines_run
from tests.support.simulation import Simulation, spec


def candidates(sim, project="default"):
    own = (each for each in sim.state.tasks.values() if each.project.name == project)
    return sum(bool(each.noted.best_of) and not each.has_candidates for each in own)


async def test_candidates_that_are_released_at_once_are_made_over_many_commits(sim, monkeypatch):
    monkeypatch.setattr(pacing, "BATCH_BYTES", 100_000)
    await sim.add_project("other")
    node, first = await sim.add_node("a"), await sim.submit()
    for _ in range(10):
        await sim.submit(executor="absent", best_of=8, prompt="x" * 10_000, after=[first])
    await node.finish(first)
    assert candidates(sim) == 8
    await sim.submit("other", executor="absent", best_of=2)
    assert candidates(sim, "other") == 2
    for made in (16, 24):
        await sim.pass_time(0.02)
        assert candidates(sim) == made
    await sim.restart()
    for _ in range(10):
        await sim.pass_time(0.02)
    assert candidates(sim) == 80


async def test_candidates_wait_for_room_in_the_backlog_and_it_drains(store):
    sim = Simulation(store, max_backlog=30)
    await sim.restart()
    node, first = await sim.add_node("a", features=FEATURES), await sim.submit()
    for _ in range(20):
        await sim.submit(best_of=8, after=[first])
    while node.tasks:
        await node.finish()
        await sim.pass_time(1)
        assert len(sim.state.tasks) <= 30 + 8
    assert sim.state.last_task - sim.state.first_task == 20 * 9


async def test_requests_for_approval_count_as_deliveries(sim, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_DELIVERIES", 10)
    for name in "ab":
        await sim.call(CreateWebhookRequest(name=name, url="https://example.com/", events=[NEEDS_APPROVAL]))
    await sim.submit_many([spec()] * 20 + [spec(approval=True)] * 5)
    error = await sim.refusal(api.SubmitTasksRequest(specs=[spec(approval=True)] * 6))
    assert "webhook deliveries" in error.message


async def test_a_project_has_only_so_many_pull_requests(sim, monkeypatch):
    monkeypatch.setattr(records, "MOST_IN_PROJECT", 3)
    await sim.add_project("other")
    asking = spec(repo="https://git.example.com/app", pull_request=True)
    ids = await sim.submit_many([asking] * 3)
    for _ in range(2):
        assert "pull requests" in (await sim.refusal(api.SubmitTaskRequest(spec=asking))).message
        await sim.restart()
    await sim.submit_many([asking], "other")
    await sim.call(api.CancelTaskRequest(id=ids[0]))
    await sim.submit_many([asking])


async def test_listing_pull_requests_does_not_multiply_them_by_the_bridges(sim):
    await sim.submit_many([spec(repo=f"https://git.example.com/{n}", pull_request=True) for n in range(100)])
    for number in range(100):
        lease, repo = pulls.BridgeLease(name=str(number), holder="it"), f"https://git.example.com/{number}"
        await sim.call(pulls.LeaseBridgeRequest(lease=lease, duration={"seconds": 30}, repos=[repo]))
    with lines_run() as count:
        await sim.call(pulls.ListPullRequestsRequest(lease=lease))
    assert count[0] < 100 * 50
