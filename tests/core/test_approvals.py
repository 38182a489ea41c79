"""What someone who may write, but not approve, can do to an approved task."""

from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import BLOCKER_KIND_APPROVAL, FAILURE_CODE_INVALID_TASK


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
