"""An approval covers only what was seen."""

import pytest

from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import (
    BLOCKER_KIND_APPROVAL,
    FAILURE_CODE_GUARD_HELD,
    FAILURE_CODE_INVALID_TASK,
    Budget,
)

BOT = {"actor": "bot", "may_approve": False}


async def approved(sim):
    id = await sim.submit(approval=True, node="staging")
    await sim.call(api.ApproveTaskRequest(id=id))
    return id


async def test_moving_it_to_another_node_needs_a_new_approval(sim):
    production = await sim.add_node("production", slots=2)
    by_writer, by_approver = await approved(sim), await approved(sim)
    await sim.call(api.AssignTaskRequest(id=by_writer, node="production"), may_approve=False)
    await sim.call(api.AssignTaskRequest(id=by_approver, node="production"))
    assert production.tasks == [by_approver]
    await sim.restart()
    assert (await sim.blocker(by_writer)).kind == BLOCKER_KIND_APPROVAL


async def test_a_retry_keeps_the_approval_after_a_failure_but_not_after_a_cancel(sim):
    node = await sim.add_node("staging", slots=3)
    failed, cancelled, resumed = [await approved(sim) for _ in range(3)]
    await node.fail(FAILURE_CODE_INVALID_TASK, failed)
    for id in (cancelled, resumed):
        await sim.call(api.CancelTaskRequest(id=id))
    await sim.call(api.RetryTasksRequest(ids=[failed, cancelled]), may_approve=False)
    await sim.call(api.RetryTasksRequest(ids=[resumed]))
    assert node.tasks == [failed, resumed]
    assert (await sim.blocker(cancelled)).kind == BLOCKER_KIND_APPROVAL


def amending(id):
    return [api.AmendTaskRequest(id=id, text="and drop the tables")]


def assigning(id):
    return [api.AssignTaskRequest(id=id, node="production")]


def budgeting(id):
    return [api.CancelTaskRequest(id=id), api.RetryTasksRequest(ids=[id], budget=Budget(cost_usd=500))]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (amending, "bot added 'and drop the tables'"),
        (assigning, "bot assigned it to the node 'production'"),
        (budgeting, "bot set its budget to $500"),
    ],
)
async def test_a_change_by_someone_else_is_shown_and_not_approved(sim, change, told):
    node = await sim.add_node("production")
    id = await sim.submit(approval=True)
    assert (await sim.get(id)).version == 1
    for request in change(id):
        await sim.call(request, **BOT)
    await sim.restart()
    await node.connect()
    for version in (0, 1, 3):
        refusal = await sim.refusal(api.ApproveTaskRequest(id=id, version=version))
        assert (refusal.reason, refusal.metadata["version"]) == ("TASK_CHANGED", "2")
        assert f"approve {id[:8]} --version 2" in refusal.message
        assert (told in refusal.message) == (version < 2)
    assert not node.tasks
    await sim.call(api.ApproveTaskRequest(id=id, version=2))
    assert node.tasks == [id]


async def test_ones_own_changes_need_no_version_and_hide_nobody_elses(sim):
    own, shared, namesake = [await sim.submit(approval=True) for _ in range(3)]
    await sim.call(*amending(shared), **BOT)
    await sim.call(*amending(namesake), token_id="another")
    for _ in range(25):
        await sim.call(*amending(own))
        await sim.call(*amending(shared))
    assert (await sim.call(api.ApproveTaskRequest(id=own))).task.decision.approved
    for id in (shared, namesake):
        assert (await sim.refusal(api.ApproveTaskRequest(id=id))).reason == "TASK_CHANGED"


async def test_each_hold_after_a_run_is_a_new_version_and_a_second_one_must_be_named(sim):
    node, id = await sim.add_node("a"), await sim.submit()
    await node.fail(FAILURE_CODE_GUARD_HELD)
    await sim.refusal(api.ApproveTaskRequest(id=id, version=1))
    await sim.call(api.ApproveTaskRequest(id=id))
    await node.fail(FAILURE_CODE_GUARD_HELD)
    for version in (0, 2):
        refusal = await sim.refusal(api.ApproveTaskRequest(id=id, version=version))
        assert "held it again (it broke)" in refusal.message
    await sim.call(api.ApproveTaskRequest(id=id, version=3))
    assert node.tasks == [id]


async def test_a_larger_budget_from_a_writer_needs_a_new_approval(sim):
    node = await sim.add_node("staging")
    id = await approved(sim)
    await node.fail(FAILURE_CODE_INVALID_TASK)
    await sim.call(api.RetryTasksRequest(ids=[id], budget=Budget(cost_usd=500)), **BOT)
    assert (await sim.blocker(id)).kind == BLOCKER_KIND_APPROVAL
