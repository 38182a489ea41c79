"""The scheduler's part in previews and `merge --resolve`, with a node that the test plays."""

import pytest

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest, RebaseTaskRequest
from taskyard.v1.task_service_pb2 import (
    ApproveTaskRequest,
    CancelTaskRequest,
    RejectTaskRequest,
    RetryTasksRequest,
)
from taskyard_common.features import FEATURES
from taskyard_scheduler.core.features.landing.resolving import MAX_ROUNDS
from tests.scheduler.pipelines.played import COMMIT, agent

CONFLICT = tasks.FAILURE_CODE_MERGE_CONFLICT
WORK = tasks.Checkpoint(commit_sha=COMMIT, executor="codex", conversation_id="talk")


@pytest.fixture
async def node(sim):
    executors = [agent("codex"), "taskyard/land", "taskyard/preview"]
    return await sim.add_node("n", 5, executors, repos=["/repo"], features=FEATURES)


@pytest.fixture
async def merge(sim, node):
    made = await node.finish(await sim.submit(executor="codex", repo="/repo"), checkpoint=WORK)

    async def merge(**fields):
        return (await sim.call(MergeTaskRequest(id=made, into="main", commit_sha=COMMIT, **fields))).task.id

    return merge


async def test_a_rebase_keeps_its_delivery_s_turn_across_restarts_and_is_not_endless(sim, node, merge):
    first, second = await merge(resolve=True), await merge()
    for _ in range(MAX_ROUNDS):
        await node.fail(CONFLICT, first)
        await sim.restart()
        await node.connect(reconnected=True)
        (rebase,) = [await sim.get(id) for id in node.tasks]
        assert (rebase.executor, rebase.checkpoint.conversation_id) == ("codex", "talk")
        assert (await sim.blocker(first)).task_ids == [rebase.id]
        await node.finish(rebase.id)
        assert node.tasks == [first]
    await node.fail(CONFLICT, first)
    assert ((await sim.get(first)).failure.code, node.tasks) == (CONFLICT, [second])


async def test_a_delivery_that_ends_takes_its_rebase_or_its_preview_along(sim, node, merge):
    held = await merge(approval=True)
    assert (await sim.get(node.tasks[0])).spec.step.preview
    await sim.call(RejectTaskRequest(id=held))
    assert not node.tasks
    await node.fail(CONFLICT, delivery := await merge(resolve=True))
    assert node.tasks
    await sim.call(CancelTaskRequest(id=delivery))
    assert not node.tasks


async def test_retrying_a_failed_rebase_revives_its_delivery(sim, node, merge):
    await node.fail(CONFLICT, delivery := await merge(resolve=True))
    rebase = await node.fail(CONFLICT)
    assert "did not complete: it broke" in (await sim.get(delivery)).failure.message
    await sim.call(RetryTasksRequest(ids=[rebase]))
    await node.finish(rebase)
    assert node.tasks == [delivery]


async def test_a_node_that_declares_no_features_neither_lands_nor_rebases(sim):
    old = await sim.add_node("old", 5, [agent("codex"), "taskyard/land"], repos=["/repo"])
    made = await old.finish(await sim.submit(executor="codex", repo="/repo"), checkpoint=WORK)
    requests = {"landing": MergeTaskRequest(id=made, into="main"), "rebase": RebaseTaskRequest(id=made)}
    for feature, request in requests.items():
        blocker = await sim.blocker((await sim.call(request)).task.id)
        assert f"has the feature '{feature}'" in blocker.message and "old-name" in blocker.remedy
    new = await sim.add_node("new", 5, [agent("codex"), "taskyard/land"], repos=["/repo"], features=FEATURES)
    assert (len(old.tasks), len(new.tasks)) == (0, 2)


async def test_a_failed_preview_leaves_its_delivery_held_with_the_cause(sim, node, merge):
    held = await merge(approval=True)
    await node.fail(tasks.FAILURE_CODE_INVALID_TASK)
    assert "Its preview failed: it broke" in (await sim.blocker(held)).message


async def test_a_writer_s_rebase_of_approved_work_needs_an_approval_too(sim, node):
    made = await sim.submit(executor="codex", repo="/repo", automatic=True)
    assert "only a completed" in (await sim.refusal(RebaseTaskRequest(id=made))).message
    await node.fail(tasks.FAILURE_CODE_GUARD_HELD, made)
    await sim.call(ApproveTaskRequest(id=made))
    await node.finish(made, checkpoint=WORK)
    rebase = (await sim.call(RebaseTaskRequest(id=made), may_approve=False)).task
    assert (await sim.blocker(rebase.id)).kind == tasks.BLOCKER_KIND_APPROVAL
