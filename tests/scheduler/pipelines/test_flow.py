"""From the manifest to the outcome: routing, reviews, failures, budgets, amendments and deliveries."""

import random

import pytest

from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as task_api
from taskyard.v1.task_pb2 import Budget, Checkpoint, CheckRun, Receipt, Result, Usage
from taskyard_scheduler.core.features.pipelines.running import DEFINITIONS, PIPELINES, SUBTASKS
from taskyard_scheduler.core.model.record import CANCELLED, COMPLETED, FAILED, FINISHED, PENDING
from tests.scheduler.pipelines.played import BASE, COMMIT, subtask

FATAL = tasks.FAILURE_CODE_INVALID_TASK


async def test_subtasks_start_from_their_parents_approved_work(played, sim):
    await played.start(verify=["make test"], labels={"team": "a"})
    dependent = await sim.submit(executor="nowhere", after=[played.id])
    await played.plan(subtask("a"), subtask("b", executor="claude"), subtask("c", "a", "b"))
    assert sorted(await played.running()) == ["work a", "work b"]

    receipt = Receipt(commit_sha=COMMIT, checks=[CheckRun(command="make test", output_tail="7 passed")])
    saved = Checkpoint(conversation_id="thread")
    first = await played.finish("work a", result=Result(base_sha=BASE, receipt=receipt), checkpoint=saved)
    review = await played.review("a", "request_changes", "Quote the commas")
    assert (review.executor, review.spec.fallback_executors) == ("claude", ["codex"])
    assert "7 passed" in review.spec.prompt and review.spec.after == [first.id]
    second = await played.finish("work a")
    assert "Quote the commas" in second.spec.prompt and second.checkpoint == saved
    await played.review("a")
    b = await played.finish("work b")
    assert list(await played.running()) == ["review b"]
    assert (await played.review("b")).executor == "codex"

    c = await played.finish("work c")
    assert c.spec.after == [second.id, b.id]
    await played.review("c")
    merge = await played.finish("merge")
    assert merge.spec.after == [second.id, b.id, c.id] and merge.spec.verify == ["make test"]
    pipeline = await played.get()
    assert (pipeline.task.status, pipeline.task.result.commit_sha) == (COMPLETED, COMMIT)
    assert [each.approved for each in pipeline.subtasks[0].verdicts] == [False, True]
    assert (await sim.blocker(dependent)).kind == tasks.BLOCKER_KIND_NO_NODE
    assert not any(sim.state.documents(kind) for kind in (PIPELINES, DEFINITIONS, SUBTASKS))


@pytest.mark.parametrize("answer", [None, "approve", {"verdict": "APPROVE?"}, {"verdict": True}, {}])
async def test_an_unreadable_verdict_is_no_approval(played, answer):
    await played.start()
    await played.plan(subtask("a"))
    await played.finish("work a")
    await played.finish("review a", answer)
    task = (await played.get()).task
    assert task.status == FAILED and "no readable verdict" in task.failure.message


async def test_review_rounds_are_bounded_and_a_retry_goes_on_from_there(played, sim):
    await played.start(review_rounds=2)
    await played.plan(subtask("a"))
    for _ in range(2):
        await played.finish("work a")
        await played.review("a", "request_changes", "Still wrong")
    explained = await sim.call(task_api.ExplainTaskRequest(id=played.id))
    assert explained.status == FAILED and "in round 2: Still wrong" in explained.summary
    await sim.call(task_api.RetryTasksRequest(ids=[played.id]))
    assert (await played.task("work a")).spec.step.round == 3


async def test_a_pipeline_that_cannot_be_retried_is_refused_with_its_steps_and_nothing_else(played, sim):
    await played.start(budget=Budget(tokens=10))
    step, plain = await played.task("plan"), await sim.submit(executor="nowhere")
    request = task_api.RetryTasksRequest(ids=[step.id, plain, played.id], independent=True)
    await sim.call(task_api.CancelTasksRequest(ids=[plain]))
    assert "nothing in it has stopped" in (await sim.call(request)).refused[1].refusal.message

    await played.node.update(step.id, usage=tasks.Usage(input_tokens=50))
    await sim.call(task_api.CancelTasksRequest(ids=request.ids))
    answer = await sim.call(request)
    assert answer.task_ids == [plain]
    assert [each.refusal.reason for each in answer.refused] == ["BUDGET_SPENT"] * 2


async def test_a_failure_lets_the_rest_finish_and_a_retry_repeats_only_what_failed(played, sim):
    await played.start(max_attempts=2)
    await played.plan(subtask("a"), subtask("b"), subtask("c", "a"))
    stalled = await played.task("work a")
    for _ in range(2):
        await played.fail("work a", tasks.FAILURE_CODE_STALLED)
        await sim.pass_time(5)
    assert (await played.get()).task.status == PENDING
    await played.complete("b")
    task = (await played.get()).task
    assert (task.status, task.failure.code) == (FAILED, tasks.FAILURE_CODE_STALLED)
    assert f"The work of 'a' (task {stalled.id[:8]}) failed: it broke" == task.failure.message

    await played.restart()
    await sim.call(task_api.RetryTasksRequest(ids=[stalled.id, played.id]))  # As the dead letters list them.
    assert played.node.tasks == [stalled.id]
    await played.complete("a", "c")
    await played.finish("merge")
    assert len((await played.get()).steps) == 8
    assert "nothing is left" in (await sim.refusal(task_api.RetryTasksRequest(ids=[played.id]))).message


async def test_a_failed_subtask_can_be_retried_while_the_rest_runs(played, sim):
    await played.start()
    await played.plan(subtask("a"), subtask("b"))
    retry = task_api.RetryTasksRequest(ids=[played.id])
    assert "nothing in it has stopped" in (await sim.refusal(retry)).message
    await played.fail("work a", FATAL)
    await sim.call(retry)
    await played.complete("a", "b")
    assert list(await played.running()) == ["merge"]


@pytest.mark.parametrize("others", [[], ["b"]], ids=["ended", "running"])
async def test_a_retried_step_revives_the_outside_tasks_that_wait_for_it(played, sim, others):
    await played.start()
    await played.plan(*map(subtask, ["a", *others]))
    step = await played.task("work a")
    outside = await sim.submit(executor="deploy", after=[step.id])
    further = await sim.submit(executor="deploy", after=[outside, played.id])
    await played.fail("work a", FATAL)
    assert (await sim.get(further)).status == FAILED

    assert (await sim.call(task_api.RetryTasksRequest(ids=[step.id]))).revived == 2
    assert outside not in played.node.tasks
    await played.complete("a", *others)
    await played.node.finish(outside)
    await played.finish("merge")
    assert played.node.tasks == [further]


async def test_cancel_stops_every_step_and_loses_no_result_of_the_same_commit(played, sim):
    await played.start()
    await played.plan(subtask("a"), subtask("b"))
    a = await played.task("work a")
    sim.autocommit = False
    await sim.call(task_api.CancelTaskRequest(id=played.id))
    await played.node.finish(a.id)
    sim.autocommit = True
    await sim.commit()
    assert [each.status for each in (await played.get()).steps] == [COMPLETED, COMPLETED, CANCELLED]
    assert not played.node.tasks and not sim.state.tasks
    await sim.call(task_api.RetryTasksRequest(ids=[played.id]))
    assert sorted(await played.running()) == ["review a", "work b"]


async def test_one_budget_covers_all_stages(played, sim):
    await played.start(budget=Budget(cost_usd=1))
    await played.plan(subtask("a"), subtask("b"), usage=Usage(cost_usd=0.25))
    for name in ("work a", "work b"):
        await played.node.update((await played.task(name)).id, usage=Usage(cost_usd=0.5))
    pipeline = await played.get()
    assert pipeline.task.failure.message == "The pipeline has used $1.25 of its budget of $1"
    assert [each.usage.cost_usd for each in pipeline.costs] == [0.25, 1] and not played.node.tasks
    assert sim.state.projects["default"].usage_today(sim.now).cost_usd == 1.25

    assert "larger budget" in (await sim.refusal(task_api.RetryTasksRequest(ids=[played.id]))).message
    await sim.call(task_api.RetryTasksRequest(ids=[played.id], budget=Budget(cost_usd=2)))
    await played.finish("work a", usage=Usage(cost_usd=1))
    pipeline = await played.get()
    assert (pipeline.task.status, pipeline.spec.budget.cost_usd) == (FAILED, 2) and not played.node.tasks


async def test_a_spent_budget_lets_every_running_step_save_its_work(played, sim):
    node = played.node
    node.offer.features.append("stops")
    await node.connect()
    await played.start(budget=Budget(cost_usd=1))
    await played.plan(subtask("a"), subtask("b"))
    steps = [(await played.task(name)).id for name in ("work a", "work b")]
    await node.update(steps[0], usage=Usage(cost_usd=2))
    assert node.stops == steps
    for id in steps:
        assert (await played.get()).task.status != FAILED
        await node.fail(
            tasks.FAILURE_CODE_HANDED_BACK, id, checkpoint=tasks.Checkpoint(bundle_artifact_id=id)
        )
    assert (await played.get()).task.failure.message == "The pipeline has used $2 of its budget of $1"

    await sim.call(task_api.RetryTasksRequest(ids=[played.id], budget=Budget(cost_usd=5)))
    assert sorted(node.tasks) == sorted(steps)
    assert [(await sim.get(id)).checkpoint.bundle_artifact_id for id in steps] == steps


async def test_an_amendment_makes_a_version_that_keeps_the_work_begun(played, sim):
    await played.start()
    await played.plan(subtask("done"), subtask("busy"), subtask("later", "busy"))
    await played.complete("done")
    await sim.call(task_api.AmendTaskRequest(id=played.id, text="Also JSON"))
    assert [each.text for each in played.node.amends] == ["Also JSON"]
    await played.complete("busy")
    assert list(await played.running()) == ["plan"]

    planner = await played.plan(subtask("done", prompt="Do it differently"))
    assert "Also JSON" in planner.spec.prompt and "- busy: Do busy" in planner.spec.prompt
    assert "'done' has begun and cannot change" in (await played.task("plan")).spec.prompt
    await played.plan(subtask("done"), subtask("json", "done"))
    manifest = (await played.get()).manifest
    assert (manifest.version, [each.name for each in manifest.subtasks]) == (2, ["done", "busy", "json"])
    await played.complete("json")

    stale = await played.task("merge")
    await sim.call(task_api.AmendTaskRequest(id=played.id, text="That is all"))
    await played.plan()
    assert (await sim.get(stale.id)).status == CANCELLED
    assert len((await played.finish("merge")).spec.after) == 3
    assert (await played.get()).task.status == COMPLETED


async def test_an_amendment_that_needs_approval_reaches_no_worker_before_it(played, sim):
    await played.start(approve_plan=True)
    await played.plan(subtask("a"))
    await sim.call(task_api.ApproveTaskRequest(id=played.id))
    await sim.call(task_api.AmendTaskRequest(id=played.id, text="Unread"), may_approve=False)
    await played.finish("work a")
    assert not played.node.amends and "Unread" not in (await played.task("review a")).spec.prompt
    await played.plan(subtask("b"))
    assert (await played.get()).plan_awaits_approval


async def test_the_approval_of_a_delivery_dies_with_its_commit(played, sim):
    await played.start(
        into="main", source=tasks.Source(origin="https://example.com/r.git"), may_approve=False
    )
    await played.plan(subtask("a"))
    await played.complete("a")
    await played.finish("merge")
    blocker = (await played.get()).task.blocker
    assert f"It lands commit {COMMIT} on the branch 'main'" in blocker.message
    shown = blocker.task_ids[0]
    assert not (await sim.get(shown)).spec.source.origin
    assert "no instructions" in (await sim.refusal(task_api.AmendTaskRequest(id=shown, text="x"))).message

    await sim.call(task_api.AmendTaskRequest(id=played.id, text="More"), actor="bob")
    assert not (await played.get()).task.result.commit_sha
    await played.plan()
    await played.finish("merge", result=Result(commit_sha="d" * 40))
    for stale, why in ((shown, "not waiting"), (played.id, "bob added 'More'")):
        assert why in (await sim.refusal(task_api.ApproveTaskRequest(id=stale))).message
    await sim.call(task_api.ApproveTaskRequest(id=(await played.get()).task.blocker.task_ids[0]))
    assert (await played.task("deliver")).spec.step.commit_sha == "d" * 40
    await played.fail("deliver", tasks.FAILURE_CODE_VERIFY_FAILED)
    task = (await played.get()).task
    assert (task.status, task.result.commit_sha) == (FAILED, "d" * 40)


async def test_an_amendment_by_someone_who_may_not_approve_holds_the_delivery(played, sim):
    await played.start(into="main")
    await sim.call(task_api.AmendTaskRequest(id=played.id, text="More"), may_approve=False)
    await played.plan(subtask("a"))
    await played.complete("a")
    await played.finish("merge")
    assert (await played.get()).task.blocker.kind == tasks.BLOCKER_KIND_APPROVAL


async def test_a_delivery_keeps_to_the_machine_that_merged(played, sim):
    offer = {"repos": ["/repo"], "features": ["landing"], "machine": "far"}
    elsewhere = await sim.add_node("a", executors=["taskyard/land"], **offer)
    await played.start(into="main")
    await played.plan(subtask("a"))
    await played.complete("a")
    outcome = Result(commit_sha=COMMIT, evidence=tasks.Evidence(machine="near"))
    merger = await played.finish("merge", result=outcome)
    assert (await played.task("deliver")).spec.node == merger.node_id and not elsewhere.tasks


async def test_an_outcome_lands_on_the_branch_that_the_planner_found(played, sim):
    await played.start()
    await played.plan(subtask("a"), checkpoint=Checkpoint(branch="trunk"))
    await played.complete("a")
    await played.finish("merge")
    delivery = (await sim.call(api.MergeTaskRequest(id=played.id, commit_sha=COMMIT))).task
    assert (await sim.get(delivery.id)).spec.step.into == "trunk"


async def test_merges_queue_by_branch_and_need_someone_who_may_approve(played, sim):
    async def merge(into, may_approve=True):
        request = api.MergeTaskRequest(id=made, into=into, commit_sha=COMMIT, verify=["lint"])
        return (await sim.call(request, may_approve)).task.id

    made = await sim.submit(executor="codex", repo="/repo", verify=["test"])
    assert "only a completed" in (await sim.refusal(api.MergeTaskRequest(id=made))).message
    await played.node.finish(made)
    first, second, other = [await merge(branch) for branch in ("main", "main", "release")]
    unapproved = await merge("next", may_approve=False)
    assert played.node.tasks == [first, other] and (await sim.get(first)).spec.verify == ["test", "lint"]
    assert "ahead of it in the branch's merge queue" in (await sim.blocker(second)).message
    assert (await sim.blocker(unapproved)).kind == tasks.BLOCKER_KIND_APPROVAL
    await played.node.finish(first)
    assert played.node.tasks == [other, second]
    await played.node.fail(FATAL, second)
    assert "Merge by hand" in (await sim.call(task_api.ExplainTaskRequest(id=second))).remedy
    await played.node.finish(other, failure=tasks.Failure(code=tasks.FAILURE_CODE_VERIFY_FAILED, final=True))
    assert "--resolve" in (await sim.call(task_api.ExplainTaskRequest(id=other))).remedy


@pytest.mark.parametrize("seed", range(6))
async def test_whatever_happens_a_pipeline_is_never_stuck_and_repeats_no_finished_step(played, sim, seed):
    chance, plans = random.Random(seed), iter(range(1000))

    async def take_a_step(kind):
        running = await played.running()
        name = chance.choice(sorted(running))
        if not kind and chance.random() < 0.15:
            await played.fail(name, FATAL)
        elif name == "plan":
            mark = next(plans)
            await played.plan(subtask(f"a{mark}"), subtask(f"b{mark}"), subtask(f"c{mark}", f"a{mark}"))
        elif name.startswith("review"):
            await played.review(
                name.split()[1], "approve" if kind or chance.random() < 0.6 else "request_changes"
            )
        else:
            await played.finish(name)

    await played.start(into="main", approve_plan=seed % 2 == 1, review_rounds=2)
    for turn in range(400):
        pipeline, roll = await played.get(), chance.random() if turn < 30 else 1
        if pipeline.task.status == COMPLETED:
            break
        if pipeline.task.status in FINISHED:
            assert not played.node.tasks and not sim.state.tasks
            await sim.call(task_api.RetryTasksRequest(ids=[played.id]))
        elif roll < 0.08:
            await sim.call(task_api.CancelTaskRequest(id=played.id))
        elif roll < 0.14 and pipeline.stage != tasks.STAGE_DELIVER:
            await sim.call(task_api.AmendTaskRequest(id=played.id, text="More"))
        elif roll < 0.25:
            await played.restart()
        elif pipeline.plan_awaits_approval:
            await sim.call(task_api.ApproveTaskRequest(id=played.id, version=pipeline.task.version))
        else:
            await take_a_step(kind=turn >= 30)
    assert pipeline.task.status == COMPLETED and not sim.state.tasks and not sim.state.waiting_on
    for status in pipeline.subtasks:
        done = [each.step for each in pipeline.steps if each.status == COMPLETED]
        reviews = [each for each in done if each.subtask == status.name and each.stage == tasks.STAGE_REVIEW]
        assert [each.round for each in reviews] == list(range(1, len(status.verdicts) + 1))
        assert [each.approved for each in status.verdicts] == [False] * (len(reviews) - 1) + [True]
