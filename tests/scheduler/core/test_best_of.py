"""A task that stands for several candidates."""

import pytest

from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.schedule_service_pb2 import CreateScheduleRequest, Schedule
from taskyard.v1.task_pb2 import Budget, Checkpoint, Usage
from taskyard_common.features import FEATURES
from taskyard_scheduler.core.tasks.candidates import BEST_OF
from taskyard_scheduler.store.filtering import matching
from tests.support.simulation import spec

VERIFIED, GAMED = tasks.CHECK_VERDICT_VERIFIED, tasks.CHECK_VERDICT_CHECKS_CHANGED


@pytest.fixture
async def node(sim):
    offers = [
        ExecutorOffer(name=name, amend=api.AMEND_DELIVERY_LIVE, models=["*"]) for name in ("echo", "other")
    ]
    return await sim.add_node("a", slots=8, executors=offers, features=FEATURES)


async def candidates(sim, id):
    return list((await sim.get(id)).candidates.task_ids)


async def passes(node, id, verdict=VERIFIED, **parts):
    result = {"output": id, "receipt": {"verdict": verdict}}
    await node.finish(id, result=result, checkpoint=Checkpoint(conversation_id=id), **parts)


async def fails(node, id):
    await node.fail(tasks.FAILURE_CODE_VERIFY_FAILED, id, checkpoint=Checkpoint(conversation_id=id))


def pick(id, candidate=""):
    return api.PickCandidateRequest(id=id, candidate=candidate)


async def test_a_pick_gives_the_task_and_its_dependents_that_work(sim, node):
    id = await sim.submit(
        best_of=3, candidate_executors=["other"], executor_models={"other": {"model": "big"}}
    )
    later = await sim.submit(after=[id])
    made = await candidates(sim, id)
    assert [(await sim.get(each)).executor for each in made] == ["echo", "other", "echo"]
    assert (await sim.get(id)).phase == tasks.TASK_PHASE_RUNNING
    assert "has not completed" in (await sim.refusal(pick(id, "1"))).message
    for each in made:
        await passes(node, each, usage=Usage(cost_usd=1))
    await sim.restart()
    await node.connect()
    task = await sim.get(id)
    assert (task.phase, task.usage.cost_usd, node.tasks) == (tasks.TASK_PHASE_AWAITING_PICK, 3, [])
    assert "3 of 3 candidates passed" in (await sim.blocker(id)).message
    wanted = api.TaskFilter(phases=[tasks.TASK_PHASE_AWAITING_PICK])
    assert len(await matching(sim.store, "default", wanted, [], None, 10, True)) == 1
    assert [row[3] for row in sim.events].count(events.EVENT_TYPE_PICK_NEEDED) == 1
    assert "name one" in (await sim.refusal(pick(id))).message
    assert "not one candidate" in (await sim.refusal(pick(id, "4"))).message

    await sim.call(pick(id, "2"))
    await sim.call(pick(made[1]))
    assert "has completed with" in (await sim.refusal(pick(made[0]))).message
    task = await sim.get(id)
    assert (task.result.output, task.candidates.picked_by, node.tasks) == (made[1], "tester", [later])
    assert not sim.state.documents(BEST_OF)
    follow_up = (await sim.call(api.AmendTaskRequest(id=id, text="more"))).task
    assert (follow_up.spec.executor, follow_up.spec.model, follow_up.spec.best_of) == ("other", "big", 0)
    assert follow_up.checkpoint.conversation_id == made[1]


async def test_the_only_one_to_pass_wins_and_changed_checks_do_not_count(sim, node):
    id = await sim.submit(best_of=3, max_attempts=1)
    honest, gamed, broken = await candidates(sim, id)
    await passes(node, honest)
    await sim.restart()
    await node.connect()
    await passes(node, gamed, GAMED)
    await fails(node, broken)
    task = await sim.get(id)
    assert (task.status, task.result.output) == (tasks.TASK_STATUS_COMPLETED, honest)
    assert (task.candidates.winner_id, task.candidates.picked_by) == (honest, "")


async def test_changed_checks_alone_wait_for_a_person(sim, node):
    id = await sim.submit(best_of=2, max_attempts=1)
    gamed, broken = await candidates(sim, id)
    await passes(node, gamed, GAMED)
    await fails(node, broken)
    assert "only by changing the checks" in (await sim.blocker(id)).message


async def test_an_early_pick_and_a_cancel_stop_the_rest(sim, node):
    picked, cancelled = await sim.submit(best_of=2), await sim.submit(best_of=2)
    first, _ = await candidates(sim, picked)
    await passes(node, first)
    await sim.call(pick(first))
    await sim.call(api.CancelTaskRequest(id=cancelled))
    assert node.tasks == node.stops == await candidates(sim, cancelled)  # They save their work.


async def test_a_retry_keeps_what_completed_and_resumes_the_rest(sim, node):
    id = await sim.submit(best_of=2)
    later = await sim.submit(after=[id])
    done, stopped = await candidates(sim, id)
    await passes(node, done)
    await node.update(stopped, checkpoint=Checkpoint(conversation_id="half"))
    await sim.call(api.CancelTaskRequest(id=id))
    await sim.restart()
    await node.connect()
    await sim.call(api.RetryTasksRequest(ids=[stopped]))
    kept, successor = await candidates(sim, id)
    assert (kept, node.tasks) == (done, [successor])
    assert (await sim.get(successor)).checkpoint.conversation_id == "half"
    await sim.call(api.CancelTaskRequest(id=successor))
    await node.finish(successor)
    assert ((await sim.get(id)).result.output, node.tasks) == (done, [later])


@pytest.mark.parametrize("saved", ["before the retry", "after the retry", "too late"])
async def test_a_retry_goes_on_from_what_cancelled_candidates_saved(sim, node, saved):
    id = await sim.submit(best_of=2)
    tokens = {each: node.token(each) for each in await candidates(sim, id)}
    await sim.call(api.AmendTaskRequest(id=id, text="early"))
    await sim.call(api.CancelTaskRequest(id=id))
    if saved != "before the retry":
        await sim.call(api.RetryTasksRequest(ids=[id]))
        await sim.call(api.AmendTaskRequest(id=id, text="late"))
    if saved == "too late":
        await sim.pass_time(31)
    for each, token in tokens.items():
        await node.report(each, token, checkpoint=Checkpoint(conversation_id=each))
    if saved == "before the retry":
        await sim.call(api.RetryTasksRequest(ids=[id]))
    successors = await candidates(sim, id)
    assert node.tasks == successors
    told = [each.text for each in (await sim.get(successors[0])).amendments]
    assert told == (["early"] if saved == "before the retry" else ["early", "late"])
    for tasks_of in (successors, tokens):
        found = [(await sim.get(each)).checkpoint.conversation_id for each in tasks_of]
        assert found == (["", ""] if saved == "too late" else list(tokens))


async def test_cancels_and_retries_while_candidates_save_lose_nothing_and_start_no_strays(sim, node):
    id = await sim.submit(best_of=2)
    tokens = {each: node.token(each) for each in await candidates(sim, id)}
    for text in ("early", "late"):
        await sim.call(api.AmendTaskRequest(id=id, text=text))
        await sim.call(api.CancelTaskRequest(id=id))
        await sim.call(api.RetryTasksRequest(ids=[id]))
    assert "saving their work" in (await sim.blocker(id)).message
    assert id[:8] in (await sim.refusal(api.RetryTasksRequest(ids=[*tokens][:1]))).message
    await sim.call(api.CancelTaskRequest(id=id))
    for each, token in tokens.items():
        await node.report(each, token, checkpoint=Checkpoint(conversation_id=each))
    await sim.call(api.RetryTasksRequest(ids=[id]))
    told = [[each.text for each in (await sim.get(successor)).amendments] for successor in node.tasks]
    assert told == [["early", "late"]] * 2


async def test_a_node_that_comes_back_late_replaces_no_checkpoint_that_is_in_use(sim, node):
    id = await sim.submit(best_of=2)
    token = node.token(first := (await candidates(sim, id))[0])
    await node.update(first, checkpoint=Checkpoint(bundle_artifact_id="used"))
    await node.disconnect()
    await sim.call(api.CancelTaskRequest(id=id))
    await sim.call(api.RetryTasksRequest(ids=[id]))
    await node.connect()
    await node.report(first, token, checkpoint=Checkpoint(bundle_artifact_id="late"))
    assert (await sim.get(first)).checkpoint.bundle_artifact_id == "used"


async def test_it_fails_if_all_do(sim, node):
    id = await sim.submit(best_of=2, max_attempts=1)
    for each in await candidates(sim, id):
        await fails(node, each)
    assert (await sim.get(id)).failure.message == "No candidate completed. it broke"
    assert "taskyard compare" in (await sim.refusal(api.AmendTaskRequest(id=id, text="more"))).message
    await sim.call(api.RetryTasksRequest(ids=[id]))
    assert node.tasks == await candidates(sim, id)


async def test_candidates_wait_for_approval_and_dependencies_and_their_retry(sim, node):
    first = await sim.submit(max_attempts=1)
    id = await sim.submit(best_of=2, after=[first], approval=True)
    await sim.call(api.AmendTaskRequest(id=id, text="early"))
    await sim.call(api.ApproveTaskRequest(id=id))
    assert ((await sim.get(id)).phase, node.tasks) == (tasks.TASK_PHASE_BLOCKED, [first])
    await fails(node, first)
    await sim.call(api.RetryTasksRequest(ids=[first]))
    await node.finish(first)
    made = [await sim.get(each) for each in node.tasks]
    assert [(list(each.spec.after), each.amendments[0].text) for each in made] == [([first], "early")] * 2
    refusal = await sim.refusal(api.AmendTaskRequest(id=made[0].id, text="evil"), may_approve=False)
    assert "runs on an approval" in refusal.message


async def test_an_amendment_reaches_every_candidate(sim, node):
    id = await sim.submit(best_of=2)
    done, running = await candidates(sim, id)
    await passes(node, done)
    await sim.call(api.AmendTaskRequest(id=id, text="more"))
    successor, same = await candidates(sim, id)
    assert (same, [each.text for each in node.amends]) == (running, ["more"])
    task = await sim.get(successor)
    assert (task.checkpoint.conversation_id, [each.text for each in task.amendments]) == (done, ["more"])
    await passes(node, successor)
    await passes(node, running, amendments_seen=1)
    answer = await sim.call(api.AmendTaskRequest(id=running, text="only you"))
    assert await candidates(sim, id) == [successor, answer.task.id]
    assert (await sim.get(id)).phase == tasks.TASK_PHASE_RUNNING


async def test_the_budget_covers_all_and_spares_what_has_completed(sim, node):
    id = await sim.submit(best_of=3, budget=Budget(cost_usd=3))
    done, costly, other = await candidates(sim, id)
    await passes(node, done, usage=Usage(cost_usd=1))
    await node.update(other, usage=Usage(cost_usd=1))
    await node.update(costly, usage=Usage(cost_usd=1.5))
    for each in (costly, other):
        assert each in node.stops
        await node.fail(tasks.FAILURE_CODE_HANDED_BACK, each)
    assert ((await sim.get(id)).result.output, node.tasks) == (done, [])
    assert (await sim.get(other)).failure.code == tasks.FAILURE_CODE_BUDGET_EXCEEDED

    id = await sim.submit(best_of=2, budget=Budget(cost_usd=1))
    await node.update(node.tasks[0], usage=Usage(cost_usd=2))
    for each in node.tasks:
        await node.fail(tasks.FAILURE_CODE_HANDED_BACK, each)
    assert (await sim.get(id)).failure.code == tasks.FAILURE_CODE_BUDGET_EXCEEDED
    await sim.call(api.RetryTasksRequest(ids=[id], budget=Budget(cost_usd=5)))
    assert len(node.tasks) == 2


async def test_a_schedule_makes_candidates(sim, node):
    await sim.call(CreateScheduleRequest(schedule=Schedule(name="s", cron="* * * * *", spec=spec(best_of=2))))
    await sim.pass_time(60)
    assert len(node.tasks) == 2


async def test_explain_names_a_stuck_candidate(sim, node):
    id = await sim.submit(best_of=2, candidate_executors=["absent"])
    assert "has the executor 'absent'" in (await sim.blocker(id)).message
