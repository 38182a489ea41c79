"""Amending an edited plan, deciding on a pipeline that waits to land, and reading its reviews."""

import pytest

from taskyard.errors import TaskyardError
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_service_pb2 import (
    AmendTaskRequest,
    ApproveTaskRequest,
    RejectTaskRequest,
    RetryTasksRequest,
    TaskFilter,
)
from taskyard_scheduler.store.filtering import matching
from tests.scheduler.pipelines.played import subtask


async def plan_of(played):
    subtasks = (await played.get()).manifest.subtasks
    return {each.name: (each.prompt, *each.after) for each in subtasks}


@pytest.mark.parametrize("restates", [True, False])
async def test_an_amendment_keeps_what_a_person_changed_in_the_plan(sim, played, restates):
    id = await played.start(approve_plan=True)
    first = [subtask("base"), subtask("csv", "base"), subtask("needless", "csv"), subtask("docs", "needless")]
    await played.plan(*first)
    edited = [first[0], subtask("csv", "base", prompt="Quote"), subtask("docs", "csv"), subtask("mine")]
    await sim.call(api.EditPlanRequest(id=id, manifest={"version": 1, "subtasks": edited}))
    await sim.call(RejectTaskRequest(id=id))  # The edits outlast the archive too.
    await sim.call(RetryTasksRequest(ids=[id]))

    for text in ("Also TSV", "And quickly"):
        await sim.call(AmendTaskRequest(id=id, text=text))
        prompt = (await played.task("plan")).spec.prompt
        assert "### csv (edited)\nAfter: base\nQuote" in prompt and "again\nneedless" in prompt
        await played.plan(*first * restates, subtask("tsv", prompt=text))
        assert await plan_of(played) == {
            "base": ("Do base",),
            "csv": ("Quote", "base"),
            "mine": ("Do mine",),
            "tsv": (text,),
            **({"docs": ("Do docs", "csv")} if restates else {}),
        }


async def waiting_to_land(played):
    """Gives the version at which its plan was approved."""
    id = await played.start(into="main", approve_plan=True, approve_delivery=True)
    await played.plan(subtask("a"))
    version = (await played.get()).task.version
    await played.sim.call(ApproveTaskRequest(id=id, version=version))
    await played.complete("a")
    await played.finish("merge")
    if "deliver" in await played.running():
        await played.fail("deliver", tasks.FAILURE_CODE_APPROVAL_NEEDED)
    return version


@pytest.mark.parametrize("with_version", [True, False])
async def test_approving_a_pipeline_that_waits_to_land_approves_its_delivery(sim, played, with_version):
    for_the_plan = await waiting_to_land(played)
    with pytest.raises(TaskyardError, match="is at version"):
        await sim.call(ApproveTaskRequest(id=played.id, version=for_the_plan))
    shown = (await played.get()).task.version
    await sim.call(ApproveTaskRequest(id=played.id, version=shown * with_version))
    await played.finish("deliver")
    assert (await played.get()).task.status == tasks.TASK_STATUS_COMPLETED


async def test_rejecting_it_ends_the_pipeline(sim, played):
    await waiting_to_land(played)
    task = (await sim.call(RejectTaskRequest(id=played.id, reason="Not now"))).task
    assert (task.id, task.status) == (played.id, tasks.TASK_STATUS_CANCELLED)
    assert "Not now" in task.failure.message


async def test_a_review_is_summed_up_in_words_and_a_failure_keeps_its_end(sim, played):
    await played.start(max_attempts=1)
    await played.plan(subtask("a"))
    await played.finish("work a")
    review = await played.review("a", "request_changes", "Quote\nthe cells. " * 40)
    summary = (await sim.get(review.id)).result.summary
    assert summary.startswith("Changes requested: Quote the cells.") and summary.endswith("…")

    message = "make failed:\n" + "compiling\n" * 400 + "no rule for csv"
    failure = tasks.Failure(code=tasks.FAILURE_CODE_EXECUTOR_FAILED, message=message)
    await played.finish("work a", failure=failure)
    told = (await played.get()).task.failure.message
    assert "make failed" in told and told.endswith("no rule for csv")


async def test_pipelines_are_found_by_the_executors_and_nodes_of_their_steps(sim, played):
    await played.start(planner="claude")
    await played.start()

    async def found(**fields):
        wanted = TaskFilter(labels={"taskyard/kind": "pipeline"}, **fields)
        return await matching(sim.store, "default", wanted, [wanted.node], None, 10, newest=False)

    first, second = await found(phases=[tasks.TASK_PHASE_RUNNING])
    assert await found(executor="claude") == [first]
    assert await found(executor="codex", node="n") == [second]
    assert await found(node="n") == [first, second]
    assert await found(node="other") == []
