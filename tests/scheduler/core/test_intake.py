"""Batches, dependencies, keys, approvals and amendments."""

import pytest

from taskyard.errors import Code
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest
from tests.support.simulation import Simulation, spec

FATAL = tasks.FAILURE_CODE_INVALID_TASK
AGENT = ExecutorOffer(name="echo", amend=api.AMEND_DELIVERY_LIVE)


async def test_a_task_waits_for_all_of_its_dependencies(sim):
    node = await sim.add_node("a", slots=3)
    join, left, right = await sim.submit_many(
        [spec(after=["left", "right"]), spec(name="left"), spec(name="right")]
    )
    assert (await sim.get(join)).spec.after == [left, right]
    await node.finish(left)
    assert (await sim.blocker(join)).task_ids == [right]
    await node.finish(right)
    assert node.tasks == [join]
    assert await sim.submit(after=[left[:8]]) in node.tasks


async def test_a_failure_takes_down_dependents_and_a_retry_revives_those_with_no_other_dead_dependency(sim):
    node = await sim.add_node("a", slots=2)
    graph = {"a": [], "b": [], "child": ["a"], "grandchild": ["child"], "both": ["a", "b"]}
    a, b, child, grandchild, both = await sim.submit_many([spec(name=n, after=on) for n, on in graph.items()])
    await node.fail(FATAL, a)
    await sim.call(api.CancelTaskRequest(id=b))
    late = await sim.submit(after=[child])
    assert (await sim.get(child)).failure.message == f"Its dependency {a} failed"
    assert (await sim.get(late)).failure.code == tasks.FAILURE_CODE_DEPENDENCY_FAILED
    assert (await sim.call(fleet.GetStatusRequest())).dead_letter == 1
    assert f"retry {a[:8]}" in (await sim.refusal(api.RetryTasksRequest(ids=[child]))).message

    assert (await sim.call(api.RetryTasksRequest(ids=[a]))).revived == 3
    assert [await node.finish() for _ in range(4)] == [a, child, grandchild, late]
    assert (await sim.get(both)).failure.message == f"Its dependency {b} was cancelled"
    await sim.call(api.RetryTasksRequest(ids=[b]))
    assert [await node.finish() for _ in range(2)] == [b, both]


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        (
            [spec(name="a", after=["b"]), spec(name="b", after=["c"]), spec(name="c", after=["a"])],
            "a → b → c → a",
        ),
        ([spec(name="a", after=["a"])], "a → a"),
        ([spec(after=["missing"])], "Unknown dependency 'missing'"),
        ([spec(idempotency_key="k"), spec(idempotency_key="k")], "stands twice"),
    ],
)
async def test_a_bad_batch_is_refused_whole(sim, specs, expected):
    error = await sim.refusal(api.SubmitTasksRequest(specs=[spec(), *specs]))
    assert expected in error.message
    assert int(error.metadata["index"]) >= 1
    await sim.commit()
    assert not sim.events


async def test_a_backlog_past_its_cap_is_refused(store):
    sim = Simulation(store, max_backlog=3)
    await sim.restart()
    await sim.submit_many([spec()] * 2)
    error = await sim.refusal(api.SubmitTasksRequest(specs=[spec()] * 2))
    assert error.code is Code.RESOURCE_EXHAUSTED and "cap of 3" in error.message
    assert len(sim.state.tasks) == 2


async def test_follow_ups_merges_and_retries_need_room_in_the_backlog(store):
    sim = Simulation(store, max_backlog=2)
    await sim.restart()
    node = await sim.add_node("a", repos=["/repo"])
    done = [await node.finish(await sim.submit(repo="/repo")) for _ in range(2)]
    await node.disconnect()
    first, _ = await sim.submit_many([spec(name="first"), spec(after=["first"])])
    await sim.call(api.CancelTaskRequest(id=first))
    retry = api.RetryTasksRequest(ids=[first])
    pairs = [
        [api.AmendTaskRequest(id=id, text="more") for id in done],
        [MergeTaskRequest(id=id, into="main") for id in done],
    ]

    waiting = await sim.submit()
    assert (await sim.refusal(retry)).code is Code.RESOURCE_EXHAUSTED  # With its dependent it needs two.
    for request, another in pairs:
        last = (await sim.call(request)).task.id
        assert "cap of 2" in (await sim.refusal(another)).message
        await sim.call(api.CancelTaskRequest(id=last))
    await sim.call(api.CancelTaskRequest(id=waiting))
    assert (await sim.call(retry)).revived == 1


async def test_keys_and_dependencies_stay_within_a_project(sim):
    await sim.add_project("other")
    first = await sim.submit(idempotency_key="k")
    await sim.call(api.CancelTaskRequest(id=first))
    error = await sim.refusal(api.SubmitTaskRequest(spec=spec(idempotency_key="k")))
    assert (error.code, error.metadata["task_id"]) == (Code.ALREADY_EXISTS, first)
    assert await sim.submit("other", idempotency_key="k") != first
    error = await sim.refusal(api.SubmitTaskRequest(spec=spec(after=[first]), project="other"))
    assert "Unknown dependency" in error.message


async def test_independent_specs_are_refused_singly(sim):
    specs = [spec(after=["nothing"]), spec(idempotency_key="k"), spec(idempotency_key="k"), spec()]
    answer = await sim.call(api.StreamSubmissionsRequest(request_id="r", specs=specs, independent=True))
    assert [bool(id) for id in answer.task_ids] == [False, True, False, True]
    assert answer.refusals[2].metadata["task_id"] == answer.task_ids[1]


async def test_each_duplicate_in_a_long_request_names_the_owner_of_its_key(sim):
    specs = [spec(idempotency_key=str(number // 2)) for number in range(2000)]
    answer = await sim.call(api.StreamSubmissionsRequest(request_id="r", specs=specs, independent=True))
    owners = [answer.refusals[index].metadata["task_id"] for index in range(1, 2000, 2)]
    assert owners == answer.task_ids[::2]


@pytest.mark.parametrize("resent_first", [False, True])
async def test_a_resent_request_makes_no_second_task_in_either_order(sim, resent_first):
    answers = []
    for resent in (resent_first, not resent_first):
        answers.append(
            await sim.call(api.StreamSubmissionsRequest(request_id="r", specs=[spec()], resent=resent))
        )
        await sim.restart()
    assert answers[0] == answers[1]
    assert len(sim.state.tasks) == 1


async def test_decisions_are_recorded_and_a_retry_of_a_rejected_task_asks_again(sim):
    node = await sim.add_node("a")
    id = await sim.submit(approval=True)
    rejected = (await sim.call(api.RejectTaskRequest(id=id, reason="too risky"))).task
    assert (rejected.status, rejected.decision.reason) == (tasks.TASK_STATUS_CANCELLED, "too risky")
    await sim.call(api.RetryTasksRequest(ids=[id]))
    assert (await sim.blocker(id)).kind == tasks.BLOCKER_KIND_APPROVAL
    approved = (await sim.call(api.ApproveTaskRequest(id=id, reason="fine now"))).task
    assert (approved.decision.actor, approved.decision.approved, node.tasks) == ("tester", True, [id])
    assert "not waiting" in (await sim.refusal(api.ApproveTaskRequest(id=id))).message


async def test_amending_cannot_slip_new_words_past_an_approval(sim):
    id = await sim.submit(approval=True)
    amend = api.AmendTaskRequest(id=id, text="and also")
    await sim.call(api.ApproveTaskRequest(id=id))
    await sim.call(amend, may_approve=False)
    node = await sim.add_node("a", executors=[AGENT])
    assert not node.tasks
    await sim.call(api.ApproveTaskRequest(id=id))
    assert (await sim.refusal(amend, may_approve=False)).code is Code.PERMISSION_DENIED
    await node.finish(amendments_seen=1)
    assert (await sim.call(amend, may_approve=False)).task.spec.approval
    assert not node.tasks


async def test_an_amendment_that_crosses_the_result_runs_the_task_again_and_a_later_one_follows_up(sim):
    node = await sim.add_node("a", executors=[AGENT])
    id = await sim.submit(idempotency_key="once")
    assert (await sim.call(api.AmendTaskRequest(id=id, text="more"))).delivery == api.AMEND_DELIVERY_LIVE
    assert [each.text for each in node.amends] == ["more"]
    await node.finish()
    await node.finish(checkpoint=tasks.Checkpoint(conversation_id="c", amendments_seen=1))
    assert ((await sim.get(id)).attempts, (await sim.get(id)).runs) == (1, 2)

    follow_up = (await sim.call(api.AmendTaskRequest(id=id, text="next"))).task
    assert (follow_up.spec.prompt, follow_up.spec.follows) == ("next", id)
    assert follow_up.checkpoint == tasks.Checkpoint(conversation_id="c")


async def test_a_follow_up_to_a_commit_needs_the_repository(sim):
    node, id = await sim.add_node("a", repos=["/repo"]), await sim.submit(repo="/repo")
    await node.finish(checkpoint=tasks.Checkpoint(commit_sha="a" * 40))
    assert "--repo" in (await sim.refusal(api.SubmitTaskRequest(spec=spec(follows=id)))).message
    assert (await sim.get(await sim.submit(follows=id, repo="/repo"))).checkpoint.commit_sha == "a" * 40
