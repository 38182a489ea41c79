"""Other features must not open a way round a pipeline's checks and approvals."""

import pytest

from taskyard.errors import TaskyardError
from taskyard.v1 import participant_service_pb2 as participants
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.access_service_pb2 import ListAuditEntriesRequest
from taskyard.v1.task_service_pb2 import ApproveTaskRequest, CancelTaskRequest, RetryTasksRequest
from tests.scheduler.pipelines.played import admitted, subtask


async def held_delivery(played):
    await played.start(into="main", approve_delivery=True)
    await played.plan(subtask("a"))
    await played.complete("a")
    await played.finish("merge")
    return (await played.sim.blocker(played.id)).task_ids[0]


async def test_no_participant_can_stand_in_for_a_pipeline_or_its_delivery(played, sim):
    settings = participants.ParticipantSettings(executor="deploy")
    await sim.call(participants.CreateParticipantRequest(id="bot", settings=settings))
    for id in (await held_delivery(played), played.id):
        refusal = await sim.refusal(participants.AssignParticipantRequest(id=id, participant_id="bot"))
        assert "belongs to a pipeline" in refusal.message
    settings.executor = "taskyard/land"
    with pytest.raises(TaskyardError, match="Taskyard's own"):
        admitted(participants.CreateParticipantRequest(id="lander", settings=settings))


async def test_a_writer_cannot_land_a_cancelled_delivery_on_its_old_approval(played, sim):
    delivery = await held_delivery(played)
    await sim.call(ApproveTaskRequest(id=delivery))
    await sim.call(CancelTaskRequest(id=played.id))
    await sim.call(RetryTasksRequest(ids=[played.id]), may_approve=False)
    assert not played.node.tasks
    assert (await sim.blocker(delivery)).kind == tasks.BLOCKER_KIND_APPROVAL
    await sim.call(ApproveTaskRequest(id=delivery))
    await played.finish("deliver")
    assert (await sim.get(played.id)).status == tasks.TASK_STATUS_COMPLETED


@pytest.mark.parametrize("while_landing", [False, True])
async def test_a_writer_cannot_land_what_an_approver_began_and_cancelled(played, sim, while_landing):
    await played.start(into="main")
    await played.plan(subtask("a"))
    await played.complete("a")
    if while_landing:
        await played.finish("merge")
    await sim.call(CancelTaskRequest(id=played.id))
    await sim.call(RetryTasksRequest(ids=[played.id]), may_approve=False)
    if not while_landing:
        await played.finish("merge")
    assert not played.node.tasks
    await sim.call(ApproveTaskRequest(id=(await sim.blocker(played.id)).task_ids[0]))
    await played.finish("deliver")
    assert (await sim.get(played.id)).status == tasks.TASK_STATUS_COMPLETED


async def test_pools_are_audited(sim):
    await sim.call(api.DeclarePoolRequest(pool=api.Pool(name="burst", executors=["codex"])))
    await sim.call(api.DeletePoolRequest(name="burst"))
    entries = (await sim.call(ListAuditEntriesRequest(everything=True))).entries
    assert [(each.action, each.subject) for each in entries] == [
        ("pool.delete", "burst"),
        ("pool.declare", "burst"),
    ]
