"""Whatever one project sends or keeps waiting, the leader's work for the others stays bounded."""

import random
import sys
from contextlib import contextmanager

import pytest

from taskyard.errors import Code, TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.demand_service_pb2 import GetDemandRequest
from taskyard.v1.event_pb2 import EVENT_TYPE_CREATED, EVENT_TYPE_FAILED
from taskyard.v1.fleet_service_pb2 import GetStatusRequest
from taskyard.v1.project_service_pb2 import CreateProjectRequest
from taskyard.v1.schedule_service_pb2 import CreateScheduleRequest
from taskyard.v1.webhook_service_pb2 import CreateWebhookRequest
from taskyard.webhooks import EVENT_NAMES
from taskyard_common.internal.v1.link_pb2 import Call, LinkRequest
from taskyard_gateway.validation.batches import check_batch_size
from taskyard_scheduler.core.features.schedules import commands as schedules
from taskyard_scheduler.core.model.holdings import Holdings
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.tasks import backlog, follow_ups
from taskyard_scheduler.core.tasks.commands import submit
from taskyard_scheduler.leader import inbox
from tests.support.simulation import Simulation, spec


@contextmanager
def lines_run():
    """Counts the lines of the scheduler's core that run."""
    count = [0]

    def trace(frame, event, _):
        if "taskyard_scheduler/core" in frame.f_code.co_filename:
            count[0] += 1
            return trace
        return None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield count
    finally:
        sys.settrace(before)


async def refusal(sim, specs, project=""):
    return await sim.refusal(api.SubmitTasksRequest(specs=specs, project=project))


UNLIKE = {
    "checks": lambda n: {"verify": [f"test {n}"]},
    "needs": lambda n: {"needs": [f"need-{n}"]},
    "nodes": lambda n: {"node": f"node-{n}"},
    "repos": lambda n: {"repo": f"https://git.example.com/{n}"},
    "keys": lambda n: {"concurrency_key": str(n)},
    "one key": lambda n: {"concurrency_key": "one", "verify": [f"test {n}"]},
    "models": lambda n: {"model": f"model-{n}"},
    "priorities": lambda n: {"priority": -n},
}


@pytest.mark.parametrize("kind", UNLIKE)
async def test_unlike_waiting_tasks_cost_dispatch_nothing(sim, kind):
    await sim.add_project("heavy", **({} if kind == "one key" else {"max_running": 1}))
    node = await sim.add_node("a", slots=4, free_form_checks=True, repos=["*"])

    async def cost(numbers):
        await sim.submit_many([spec(**UNLIKE[kind](n)) for n in numbers], "heavy")
        with lines_run() as count:
            await node.finish(await sim.submit())
            await sim.call(GetStatusRequest())
            if node.tasks:
                await node.finish()
        return count[0]

    few = await cost(range(20))
    assert await cost(range(20, 1020)) < 1.5 * few


@pytest.mark.parametrize("seed", range(3))
async def test_order_and_keys_hold_across_lanes_while_pools_come_and_go(sim, seed):
    rng = random.Random(seed)
    specs = [
        spec(verify=[f"test {rng.randrange(8)}"], concurrency_key=rng.choice("ab"), priority=rng.randrange(3))
        for _ in range(60)
    ]
    waiting = dict(zip(await sim.submit_many(specs), specs, strict=True))
    node = await sim.add_node("any", slots=2, free_form_checks=True)
    for step in range(60):
        # Each key's best task runs, unless a better one came too late, which none does here.
        best = {
            max(
                (id for id in waiting if waiting[id].concurrency_key == key),
                key=lambda id: waiting[id].priority,
            )
            for key in {each.concurrency_key for each in waiting.values()}
        }
        assert set(node.tasks) == best
        if step % 5 == 0:  # It asks for no work, but splits the routes.
            other = await sim.add_node("other", slots=0, checks=[f"test {rng.randrange(8)}"])
            await other.disconnect()
        del waiting[await node.finish(rng.choice(node.tasks))]
    assert not sim.state.queue.placeable and not sim.state.extension(Holdings).bytes


async def test_each_workspace_keeps_its_share_of_the_backlog(store):
    sim = Simulation(store, max_backlog=100)
    await sim.restart()
    for name, workspace in (("one", "greedy"), ("two", "greedy")):
        await sim.call(CreateProjectRequest(name=name, workspace=workspace))
    await sim.submit_many([spec()] * 75, "one")
    error = await refusal(sim, [spec()], "two")
    assert error.code is Code.RESOURCE_EXHAUSTED and "workspace greedy's share of 75" in error.message
    await sim.submit_many([spec()] * 25)
    await refusal(sim, [spec()])
    await sim.call(CreateProjectRequest(name="late", workspace="late"))
    await sim.submit_many([spec()] * 16, "late")
    await refusal(sim, [spec()], "late")


@pytest.mark.parametrize("what", ["checks", "amendments", "best_of"])
async def test_what_tasks_hold_counts_towards_a_share_of_memory(sim, monkeypatch, what):
    monkeypatch.setattr(backlog, "MOST_HELD_BYTES", 200_000)
    await sim.call(CreateProjectRequest(name="other", workspace="other"))
    ids = await sim.submit_many([spec(verify=["x" * 4000])] * 50)  # Alike, so held once.
    for number in range(3):
        if what == "checks":
            ids.append(await sim.submit(verify=[f"{number}{n}" * 2000 for n in range(3)]))
        elif what == "best_of":
            ids.append(await sim.submit(best_of=2, approval=True, prompt="x" * 50_000))
        else:
            await sim.call(api.AmendTaskRequest(id=ids[number], text="x" * 25_000))
            await sim.call(api.AmendTaskRequest(id=ids[number], text="x" * (100 if number < 2 else 60_000)))
    for _ in range(2):
        assert "memory" in (await refusal(sim, [spec()])).message
        assert "memory" in (await sim.refusal(api.AmendTaskRequest(id=ids[9], text="more"))).message
        await sim.restart()
    other = await sim.submit("other")
    for id in ids:
        await sim.call(api.CancelTaskRequest(id=id))
    await sim.call(api.CancelTaskRequest(id=other, project="other"))
    assert sim.state.extension(Holdings).bytes == 0


def test_a_batch_has_limits_as_a_whole():
    names = [str(n) for n in range(2000)]
    check_batch_size([spec(after=names)] * 50)
    for specs, message in (
        ([spec(after=names)] * 2000, "4,000,000 dependencies and the limit is 100,000"),
        ([spec(labels=dict.fromkeys(names[:64], ""))] * 4000, "256,000 labels"),
        ([spec(best_of=4)] * 5000, "25,000 tasks and candidates"),
    ):
        with pytest.raises(TaskyardError, match=message):
            check_batch_size(specs)


async def test_waiting_dependencies_are_capped_and_leave_with_their_tasks(sim, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_DEPENDENCIES", 20)
    firsts = await sim.submit_many([spec()] * 5)
    waiting = await sim.submit_many([spec(after=firsts)] * 4)
    await sim.restart()
    assert "20 dependencies" in (await refusal(sim, [spec(after=firsts[:1])])).message
    await sim.call(api.CancelTaskRequest(id=waiting[0]))
    assert sum(map(len, sim.state.dependents.values())) == 15
    await sim.submit(after=firsts)
    assert "20 dependencies" in (await sim.refusal(api.RetryTasksRequest(ids=waiting[:1]))).message


@pytest.mark.both_stores
async def test_a_retry_reads_a_bounded_family(sim, monkeypatch):
    for module in ("taskyard_scheduler.store.loading", reads.__name__):
        monkeypatch.setattr(f"{module}.MOST_EDGES", 10)
    root = await sim.submit()
    await sim.call(api.CancelTaskRequest(id=root))
    await sim.submit_many([spec(after=[root])] * 30)
    assert "over 10 dependencies" in (await sim.refusal(api.RetryTasksRequest(ids=[root]))).message


async def test_short_ids_cannot_load_a_whole_history(sim, monkeypatch):
    monkeypatch.setattr(reads, "_MOST_GUESSES", 50)
    await sim.submit_many([spec()] * 200)
    short = list("0123456789abcdef")
    assert "short ids" in (await refusal(sim, [spec(after=short)])).message
    assert "short ids" in (await sim.refusal(api.RetryTasksRequest(ids=short))).message


async def test_a_long_line_of_follow_ups_is_not_walked(sim, monkeypatch):
    monkeypatch.setattr(follow_ups, "_MOST_WALKED", 3)
    node, first = await sim.add_node("a"), await sim.submit()
    for _ in range(4):
        last = await node.finish()
        await sim.call(api.AmendTaskRequest(id=first, text="more"))
    assert "name a newer one" in (await sim.refusal(api.AmendTaskRequest(id=first, text="more"))).message
    await node.finish()
    await sim.call(api.AmendTaskRequest(id=last, text="more"))


async def test_lists_of_executors_are_capped_within_one_commit_too(sim, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_EXECUTORS", 300)
    sim.autocommit = False
    ids = await sim.submit_many([spec(fallback_executors=[str(n)]) for n in range(256)])
    assert "256 different lists" in (await refusal(sim, [spec(fallback_executors=["new"])])).message
    assert "300 different" in (await refusal(sim, [spec(executor=str(n)) for n in range(45)])).message
    await sim.submit(fallback_executors=["1"])
    await sim.commit()
    await sim.call(api.CancelTaskRequest(id=ids[0]))
    await sim.commit()
    await sim.submit(fallback_executors=["new"])


async def test_webhooks_do_not_multiply_a_call_past_a_limit(sim, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_DELIVERIES", 20)
    monkeypatch.setattr(backlog, "MOST_DEPENDENCIES", 8)
    for name in "abcd":
        events = [EVENT_NAMES[EVENT_TYPE_CREATED], EVENT_NAMES[EVENT_TYPE_FAILED]]
        await sim.call(CreateWebhookRequest(name=name, url="https://hooks.example.com", events=events))
    assert "4 webhook deliveries for each of 6" in (await refusal(sim, [spec()] * 6)).message
    ids = await sim.submit_many([spec()] * 5)
    assert "over 2 dependencies" in (await refusal(sim, [spec(after=ids[:3])])).message


async def test_schedules_and_receipts_have_a_total(sim, monkeypatch):
    monkeypatch.setattr(schedules, "MOST_BYTES_IN_PROJECT", 1500)
    monkeypatch.setattr(submit, "MOST_RECEIPT_BYTES", 3000)
    first, second = ({"name": name, "cron": "@daily", "spec": spec(prompt="x" * 1000)} for name in "ab")
    await sim.call(CreateScheduleRequest(schedule=first))
    assert "may total" in (await sim.refusal(CreateScheduleRequest(schedule=second))).message

    requests = [
        api.StreamSubmissionsRequest(request_id=str(n), specs=[spec()], resent=True) for n in range(9)
    ]
    answers = [await sim.call(each) for each in requests]
    assert len(sim.state.documents(submit.RECEIPTS)) == 2
    assert [await sim.call(each) for each in requests] == answers


async def test_a_fallback_pool_at_zero_is_wanted_while_the_first_choice_is_parked(sim):
    async def demand():
        return [(await sim.call(GetDemandRequest(executors=[name]))).runnable for name in ("first", "second")]

    await sim.submit_many([spec(executor="first", fallback_executors=["second"])] * 3)
    assert await demand() == [3, 0]
    node = await sim.add_node("a", executors=["first"])
    await node.fail(tasks.FAILURE_CODE_QUOTA_EXCEEDED, retry_after=10_000)
    assert await demand() == [0, 3]
    assert (await sim.call(GetStatusRequest())).runnable == {"second": 3}
    await node.disconnect()
    for seconds in (100, 4000):  # Its pool is scaled to zero, and then its node is forgotten.
        await sim.pass_time(seconds)
        assert await demand() == [0, 3]
    await sim.pass_time(6000)
    assert await demand() == [3, 0]


async def test_cancelled_tasks_leave_no_deadlines(sim):
    root = await sim.submit()
    ids = await sim.submit_many([spec(start_at={"seconds": 10**10})] * 5 + [spec(after=[root])])
    for id in ids:
        await sim.call(api.CancelTaskRequest(id=id))
    assert not list(sim.state.deadlines.due(10**11))


def test_a_flood_of_calls_from_one_token_lets_anothers_pass(monkeypatch):
    monkeypatch.setattr(inbox, "_MOST_CALL_BYTES", 1_000_000)
    waiting, refused = inbox.Inbox(), []
    link = type("Link", (), {"refuse": lambda id, error: refused.append(id)})
    flood = [Call(id=id, request=bytes(249_800), caller={"token_id": "flood"}) for id in range(1, 6)]
    waiting.add(link, LinkRequest(calls=[*flood, Call(id=9, caller={"token_id": "other"})]))
    waiting.take_frames()
    assert [waiting.take_call().call.id for _ in range(waiting.waiting_calls)] == [1, 9, 2, 3, 4]
    assert refused == [5] and not waiting
