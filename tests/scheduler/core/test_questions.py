"""A task that asks: how it waits, is answered, expires and is revived."""

import pytest

from taskyard._support.times import duration
from taskyard.errors import Code
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.fleet_service_pb2 import GetStatusRequest
from taskyard.v1.question_pb2 import Question
from taskyard_common.features import FEATURES
from taskyard_scheduler.store.filtering import matching

DAY = 86_400
NEEDS_INPUT = tasks.FAILURE_CODE_NEEDS_INPUT
DROP = Question(id="q1", text="Drop the column?", choices=["Drop it", "Keep it"])


async def asking(sim, question=DROP, *, parked=True, **fields):
    node = await sim.add_node("n", features=["questions"])
    id = await sim.submit(**fields)
    if fields.get("approval"):
        await sim.call(api.ApproveTaskRequest(id=id))
    await node.update(id, question=question)
    if parked:
        await node.fail(NEEDS_INPUT, question=question)
    return node, id


def answer(id, text="Keep it", **more):
    return api.AnswerTaskRequest(id=id, text=text, **more)


async def in_phase(sim, phase):
    return len(await matching(sim.store, "default", api.TaskFilter(phases=[phase]), [], None, 10, True))


@pytest.mark.parametrize("parked", [False, True])
async def test_a_question_gives_the_phase_everywhere_and_outlasts_a_restart(sim, parked):
    node, id = await asking(sim, parked=parked)
    after = await sim.submit(after=[id])
    await sim.restart()
    await node.connect(reconnected=True)

    task, told = await sim.get(id), await sim.call(api.ExplainTaskRequest(id=id))
    assert task.phase == told.phase == tasks.TASK_PHASE_NEEDS_INPUT
    assert (task.question.task_id, task.question.expires_at.seconds) == (id, sim.now + DAY)
    assert "Drop the column?" in told.summary and f"taskyard answer {id[:8]}" in told.remedy
    assert await in_phase(sim, tasks.TASK_PHASE_NEEDS_INPUT) == 1
    assert await in_phase(sim, tasks.TASK_PHASE_RUNNING) == await in_phase(sim, tasks.TASK_PHASE_QUEUED) == 0
    assert (await sim.call(GetStatusRequest())).needs_input == 1
    assert node.tasks == ([] if parked else [id])
    assert (await sim.get(after)).phase == tasks.TASK_PHASE_BLOCKED

    await sim.call(answer(id, "2"))
    await node.finish(id)
    task = await sim.get(id)
    assert (task.status, task.attempts, task.runs) == (tasks.TASK_STATUS_COMPLETED, 1, 1 + parked)
    assert [(each.answer.text, each.answer.actor) for each in task.answered] == [("Keep it", "tester")]
    assert not task.HasField("question") and node.tasks == [after]
    types = [event.type for event in await sim.history(id)]
    assert types.count(events.EVENT_TYPE_ASKED) == types.count(events.EVENT_TYPE_ANSWERED) == 1


async def test_an_answer_that_crosses_the_end_of_the_grace_is_not_lost(sim):
    node, id = await asking(sim, parked=False)
    await sim.call(answer(id))
    await node.update(id, question=DROP)
    await node.fail(NEEDS_INPUT, question=DROP)
    task = await sim.get(id)
    assert (task.phase, task.attempts, len(task.answered)) == (tasks.TASK_PHASE_RUNNING, 1, 1)


async def test_a_question_outlives_its_node_and_goes_on_only_where_answers_are_understood(sim):
    node, id = await asking(sim, parked=False)
    await node.disconnect()
    await sim.pass_time(600)
    released = await sim.add_node("released")
    assert (await sim.get(id)).phase == tasks.TASK_PHASE_NEEDS_INPUT

    await sim.call(answer(id))
    ordinary = await sim.submit(no_questions=True, answer_timeout=duration(5))
    assert released.tasks == [ordinary]
    assert "questions" in (await sim.blocker(id)).message
    assert (await sim.add_node("new", features=["questions"])).tasks == [id]
    assert (await sim.get(id)).attempts == 1


@pytest.mark.parametrize("parked", [False, True])
async def test_an_unanswered_task_fails_and_a_late_answer_revives_it_with_its_dependents(sim, parked):
    node, id = await asking(sim, parked=parked, answer_timeout=duration(5))
    after = await sim.submit(after=[id])
    await sim.restart()
    await node.connect(reconnected=True)
    await sim.pass_time(6)
    task = await sim.get(id)
    assert (task.phase, task.failure.code) == (tasks.TASK_PHASE_FAILED, tasks.FAILURE_CODE_UNANSWERED)
    assert (await sim.get(after)).status == tasks.TASK_STATUS_FAILED and not node.tasks
    assert (await sim.call(GetStatusRequest())).needs_input == 0

    await sim.call(answer(id, "Neither: rename it"))
    await node.finish(id)
    assert node.tasks == [after]
    assert (await sim.get(id)).answered[0].answer.text == "Neither: rename it"


async def test_a_retry_waits_for_the_answer_afresh_and_a_cancel_drops_the_question(sim):
    _, id = await asking(sim)
    await sim.pass_time(DAY + 1)
    await sim.call(api.RetryTasksRequest(ids=[id]))
    await sim.pass_time(DAY - 1)
    assert (await sim.get(id)).phase == tasks.TASK_PHASE_NEEDS_INPUT
    await sim.call(api.CancelTaskRequest(id=id))
    assert "no open question" in (await sim.refusal(answer(id))).message


async def test_an_unattended_task_fails_at_once_tells_nobody_and_can_be_answered(sim):
    node = await sim.add_node("n", features=["questions"])
    id = await sim.submit(no_questions=True)
    await node.fail(NEEDS_INPUT, question=DROP)
    assert (await sim.get(id)).failure.code == tasks.FAILURE_CODE_UNANSWERED
    assert events.EVENT_TYPE_ASKED not in [event.type for event in await sim.history(id)]
    await sim.call(answer(id))
    assert node.tasks == [id]


async def test_an_answer_goes_only_to_the_question_that_was_shown(sim):
    node, id = await asking(sim, parked=False)
    await sim.call(answer(id, question_id="q1"))
    await node.update(id, question=Question(id="q2", text="And the index?"))
    assert (await sim.call(answer(id, "2", question_id="q1"))).question.id == "q1"
    assert "tester has answered" in (await sim.refusal(answer(id, "Drop it", question_id="q1"))).message
    assert "another question" in (await sim.refusal(answer(id, question_id="q0"))).message
    assert (await sim.get(id)).question.id == "q2"


async def test_a_node_may_demand_one_of_its_choices_from_an_approver(sim):
    question = Question(
        id="q", text="Allow it?", choices=["yes", "no"], only_choices=True, needs_approver=True
    )
    _, id = await asking(sim, question)
    assert "yes, no" in (await sim.refusal(answer(id, "maybe"))).message
    assert (await sim.refusal(answer(id, "yes"), may_approve=False)).code is Code.PERMISSION_DENIED
    assert (await sim.call(answer(id, " YES "))).question.answer.text == "yes"


async def test_a_number_is_no_position_where_the_choices_are_numbers(sim):
    _, id = await asking(sim, Question(id="q", text="How many?", choices=["5", "1"]))
    assert (await sim.call(answer(id, "2"))).question.answer.text == "2"


async def test_only_an_approver_answers_a_task_that_runs_on_an_approval(sim):
    _, id = await asking(sim, approval=True)
    assert (await sim.refusal(answer(id), may_approve=False)).code is Code.PERMISSION_DENIED


async def test_giving_up_is_not_retried(sim):
    node = await sim.add_node("n")
    id = await sim.submit()
    await node.fail(tasks.FAILURE_CODE_GAVE_UP)
    task = await sim.get(id)
    assert (task.status, task.failure.code, task.runs) == (
        tasks.TASK_STATUS_FAILED,
        tasks.FAILURE_CODE_GAVE_UP,
        1,
    )


async def test_a_best_of_task_shows_each_candidates_question_and_does_without_an_unanswered_one(sim):
    node = await sim.add_node("n", 2, features=FEATURES)
    id = await sim.submit(best_of=2)
    first, second = node.tasks
    await node.fail(NEEDS_INPUT, first, question=DROP)
    await node.fail(NEEDS_INPUT, second, question=Question(id="q2", text="And the index?"))
    assert (await sim.call(answer(id))).question.task_id == first
    await node.finish(first)
    task = await sim.get(id)
    assert (task.phase, task.question.task_id) == (tasks.TASK_PHASE_NEEDS_INPUT, second)

    await sim.pass_time(DAY + 1)
    task = await sim.get(id)
    assert (task.status, task.candidates.winner_id) == (tasks.TASK_STATUS_COMPLETED, first)


async def test_a_best_of_task_whose_candidates_all_went_unanswered_can_still_be_answered(sim):
    node = await sim.add_node("n", 2, features=FEATURES)
    id = await sim.submit(best_of=2)
    first, second = node.tasks
    await node.fail(NEEDS_INPUT, first, question=DROP)
    await node.fail(NEEDS_INPUT, second, question=Question(id="q2", text="And the index?"))
    await sim.pass_time(DAY + 1)
    task = await sim.get(id)
    assert (task.failure.code, task.question.id) == (tasks.FAILURE_CODE_UNANSWERED, "q1")

    request = api.AnswerTaskRequest(id=id, text="2", question_id="q1")
    for _ in range(2):
        assert (await sim.call(request)).question.answer.text == "Keep it"
    await sim.pass_time(1)
    successors = [await sim.get(each) for each in (await sim.get(id)).candidates.task_ids]
    assert [[each.answer.text for each in task.answered] for task in successors] == [["Keep it"], []]
    assert sorted(node.tasks) == sorted(each.id for each in successors)
