"""What a reviewer is told of the checks, and the review of what a merger changes."""

import pytest
from google.protobuf.json_format import ParseDict

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as task_api
from taskyard_common.landing import DELIVERY_LABEL
from tests.scheduler.pipelines.played import subtask
from tests.support.results import BASE, COMMIT, checked

MERGED = "d" * 40


async def reach_the_merge(played, **fields):
    await played.start(**fields)
    await played.plan(subtask("a"))
    await played.complete("a")


async def resolve(played, merged=MERGED, conflicts=(), **parts):
    result = checked(tasks.CHECK_VERDICT_CHECKS_CHANGED)
    ParseDict({"merged_sha": merged, "conflicts": list(conflicts)}, result.data)
    return await played.finish("merge", result=result, **parts)


async def judge(played, verdict="approve", comments=""):
    return await played.finish("review", {"verdict": verdict, "comments": comments})


async def test_a_reviewer_sees_the_verdict_with_its_files_and_failure(played):
    await played.start(git={"author": {"name": "Ada"}}, into="main")
    planner = await played.plan(subtask("a"))
    await played.finish("work a", result=checked(tasks.CHECK_VERDICT_CHECKS_CHANGED))
    review = await played.task("review a")
    for told in ("Verdict: checks_changed", "test/sum.test.js", "expected 3, got 4", "flaky"):
        assert told in review.spec.prompt
    assert planner.spec.git.author.name == review.spec.git.author.name == "Ada"
    assert (planner.spec.step.into, review.spec.step.into) == ("main", "")
    assert (await played.get()).steps[1].summary == "[checks_changed] Fixed the sum"


async def test_a_mergers_change_goes_back_until_it_is_approved_and_only_then_lands(played):
    await reach_the_merge(played, into="main")
    first = await resolve(played, checkpoint=tasks.Checkpoint(conversation_id="c"))
    await played.restart()
    review = await judge(played, "request_changes", "Put the test back")
    assert (review.spec.step.base_sha, review.spec.after) == (MERGED, [first.id])
    assert "Verdict: checks_changed" in review.spec.prompt

    second = await resolve(played, merged="", conflicts=["sum.js"])
    assert "Put the test back" in second.spec.prompt and second.checkpoint.conversation_id == "c"
    assert (await played.get()).stage == tasks.STAGE_MERGE
    review = await judge(played)
    assert review.spec.step.base_sha == BASE and "'sum.js'" in review.spec.prompt
    pipeline = await played.get()
    delivery = await played.sim.get(pipeline.steps[-1].task_id)
    assert (delivery.spec.step.commit_sha, delivery.spec.after) == (COMMIT, [second.id])
    assert not pipeline.task.result.HasField("data")


@pytest.mark.parametrize("asked", [False, True])
async def test_a_merge_that_the_merger_did_not_change_is_not_reviewed(played, asked):
    await reach_the_merge(played)
    await (resolve(played, merged=COMMIT) if asked else played.finish("merge"))
    assert (await played.get()).task.status == tasks.TASK_STATUS_COMPLETED


async def test_a_merge_that_is_never_approved_fails_and_can_be_retried_or_planned_anew(played, sim):
    await reach_the_merge(played, review_rounds=1)
    await resolve(played)
    await judge(played, "request_changes", "No")
    assert (await played.get()).task.failure.code == tasks.FAILURE_CODE_CHANGES_REQUESTED
    await sim.call(task_api.RetryTasksRequest(ids=[played.id]))
    await resolve(played)
    await sim.call(task_api.AmendTaskRequest(id=played.id, text="More"))
    await played.plan(subtask("b"))
    await played.complete("b")
    assert list(await played.running()) == ["merge"]


async def test_a_pipelines_held_delivery_gets_a_preview(played, sim):
    await reach_the_merge(played, into="new", create=True, approve_delivery=True)
    await played.finish("merge")
    delivery, preview = [await sim.get(task.id) for task in sim.state.tasks.values()][-2:]
    assert delivery.spec.step.create and preview.spec.labels[DELIVERY_LABEL] == delivery.id
