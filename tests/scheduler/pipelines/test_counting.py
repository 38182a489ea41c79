"""How a pipeline shows in the statistics."""

from taskyard.v1 import stats_service_pb2 as stats
from taskyard.v1 import task_pb2 as tasks
from tests.scheduler.pipelines.played import admitted, subtask
from tests.support.results import checked


async def read(sim):
    return await sim.call(admitted(stats.GetStatsRequest()))


async def test_a_subtask_that_fails_once_is_one_failure(sim, played):
    await played.start()
    await played.plan(subtask("a"), subtask("b"))
    await played.fail("work a", tasks.FAILURE_CODE_GAVE_UP)
    await played.restart()
    await played.complete("b")
    assert (await sim.get(played.id)).status == tasks.TASK_STATUS_FAILED
    total = (await read(sim)).total
    assert (total.failed, dict(total.failures)) == (1, {"FAILURE_CODE_GAVE_UP": 1})


async def test_a_pipelines_own_failure_counts(sim, played):
    await played.start(review_rounds=1)
    await played.plan(subtask("a"))
    await played.finish("work a")
    await played.review("a", "request_changes")
    total = (await read(sim)).total
    assert (total.failed, dict(total.failures)) == (1, {"FAILURE_CODE_CHANGES_REQUESTED": 1})


async def test_it_is_one_task_with_the_cost_of_its_steps(sim, played):
    await played.start(into="main")
    await played.plan(subtask("a"), usage=tasks.Usage(cost_usd=1))
    await played.complete("a")
    await played.finish("merge", result=checked(tasks.CHECK_VERDICT_VERIFIED), usage=tasks.Usage(cost_usd=2))
    await played.restart()
    await played.finish("deliver")
    (row,) = (await read(sim)).payoffs.executors
    assert (row.name, row.tasks, row.verified, row.merged, row.cost_per_merge_usd) == (
        "taskyard/pipeline",
        1,
        1,
        1,
        3,
    )
