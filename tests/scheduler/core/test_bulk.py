"""Calls on many tasks: each task has the outcome that a call on it alone would give."""

import pytest

from taskyard._support.limits import MAX_BULK_TASKS, MAX_RESPONSE_BYTES
from taskyard.errors import Code
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.participant_service_pb2 import DeleteParticipantRequest
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, Budget, Usage
from taskyard_scheduler.core.model.record import CANCELLED, FAILED, PENDING
from taskyard_scheduler.core.tasks.commands import retry
from tests.scheduler.core.test_participants import enlist, give
from tests.support.simulation import spec


def reasons(answer):
    return [(each.id, each.refusal.reason) for each in answer.refused]


async def statuses(sim, ids):
    return [(await sim.get(id)).status for id in ids]


@pytest.mark.both_stores
async def test_a_refused_task_does_not_stop_the_rest(sim):
    await sim.add_project("other")
    node = await sim.add_node("a")
    done = await node.finish(await sim.submit())
    running, waiting, foreign = await sim.submit(), await sim.submit(), await sim.submit("other")
    ids = [done, running[:8], "nonsense", foreign, waiting, running]
    answer = await sim.call(api.CancelTasksRequest(ids=ids, reason="a typo"), actor="ann")
    assert answer.task_ids == [running, waiting, running]
    assert reasons(answer) == [
        (done, "FAILED_PRECONDITION"),
        ("nonsense", "NOT_FOUND"),
        (foreign, "NOT_FOUND"),
    ]
    assert answer.refused[0].refusal == (await sim.refusal(api.CancelTaskRequest(id=done))).to_refusal()
    assert foreign in node.tasks and running not in node.tasks
    await sim.restart()
    event = (await sim.history(waiting))[-1]
    assert (event.status, event.actor, event.message) == (CANCELLED, "ann", "a typo")
    assert (await sim.call(api.CancelTasksRequest(ids=[waiting]))).task_ids == [waiting]


@pytest.mark.parametrize("request_type", [api.CancelTasksRequest, api.RejectTasksRequest])
async def test_a_chosen_task_does_not_fail_through_another(sim, request_type):
    ids = []
    for _ in range(3):
        ids.append(await sim.submit(approval=True, after=ids[-1:]))
    assert not (await sim.call(request_type(ids=[ids[0], ids[2]]))).refused
    assert await statuses(sim, ids) == [CANCELLED, FAILED, CANCELLED]


async def test_each_approval_covers_only_what_was_seen(sim):
    node = await sim.add_node("a", slots=4)
    plain, seen, unseen, stale = ids = await sim.submit_many([spec(approval=True)] * 4)
    for id in ids[1:]:
        await sim.call(api.AmendTaskRequest(id=id, text="More"), actor="bot", may_approve=False)
    answer = await sim.call(api.ApproveTasksRequest(ids=ids, versions=[0, 2, 0, 1]))
    assert reasons(answer) == [(unseen, "TASK_CHANGED"), (stale, "TASK_CHANGED")]
    assert node.tasks == answer.task_ids == [plain, seen]


@pytest.mark.both_stores
async def test_an_independent_retry_leaves_out_only_what_cannot_come_back(sim):
    node = await sim.add_node("a")
    await enlist(sim, executor="echo")
    spent = await sim.submit(budget=Budget(tokens=10))
    after_spent = await sim.submit(after=[spent])
    await node.fail(FAILURE_CODE_INVALID_TASK, usage=Usage(input_tokens=50))
    await node.disconnect()
    pending, root, before_bot = await sim.submit_many([spec()] * 3)
    child, for_bot = await sim.submit(after=[root]), await give(sim, after=[before_bot])
    await sim.call(api.CancelTasksRequest(ids=[root, before_bot]))
    await sim.call(DeleteParticipantRequest(id="bot"))

    ids = [after_spent, spent, pending, before_bot, root]
    assert (await sim.refusal(api.RetryTasksRequest(ids=ids))).code is Code.FAILED_PRECONDITION
    assert await statuses(sim, [root]) == [CANCELLED]
    answer = await sim.call(api.RetryTasksRequest(ids=ids, independent=True))
    assert (answer.task_ids, answer.revived) == ([root], 1)
    for refused, told in zip(
        answer.refused, ("depends on", "larger budget", "is pending", "'bot'"), strict=True
    ):
        assert told in refused.refusal.message
    assert await statuses(sim, [child, after_spent, before_bot, for_bot]) == [
        PENDING,
        FAILED,
        CANCELLED,
        FAILED,
    ]


async def test_a_filter_takes_as_many_as_one_commit_bears_and_ids_are_refused(sim, monkeypatch):
    monkeypatch.setattr(retry, "_MOST_COSTLY", 5)
    ids = await sim.submit_many([spec()] * 20)
    await sim.call(api.CancelTasksRequest(ids=ids))
    request = api.RetryTasksRequest(ids=ids, budget=Budget(tokens=5), independent=True)
    assert (await sim.refusal(request)).reason == "TOO_MANY"
    request.filter.SetInParent()  # With the ids that the gateway found for it.
    answer = await sim.call(request)
    assert (answer.task_ids, answer.next_page_token) == (ids[:2], ids[1])


async def test_the_answer_stays_small_however_many_are_refused(sim):
    answer = await sim.call(api.RejectTasksRequest(ids=[f"{n:040}" for n in range(MAX_BULK_TASKS)]))
    assert len(answer.refused) == MAX_BULK_TASKS and answer.ByteSize() < MAX_RESPONSE_BYTES
    assert "No task" in answer.refused[0].refusal.message
    assert answer.refused[-1].refusal.message == "NOT_FOUND"
