"""Which events tell of something that needs a person, and how a chat gets them, on the core's own clock."""

import pytest

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest
from taskyard.v1.pull_request_service_pb2 import PullRequestFollowUp
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_service_pb2 import AmendTaskRequest, ApproveTaskRequest
from taskyard_common.features import FEATURES, NOTICES
from taskyard_scheduler.core.features.webhooks.notices import REMINDER_SECONDS
from tests.scheduler.core.test_pull_requests import ONE, REPO, SHA, holds, records, update
from tests.scheduler.core.test_refusals import OUTAGE, wait_out_parking
from tests.support.simulation import spec


class Sender:
    def __init__(self, node):
        self.node, self.orders, read = node, [], node.read
        node.read = lambda outbound: (self.orders.extend(outbound.message.deliveries), read(outbound))

    async def sent(self, after=0):
        await self.node.simulation.pass_time(after)
        orders, self.orders = self.orders, []
        reports = [{"token": each.token, "outcome": {"status_code": 200}} for each in orders]
        await self.node.simulation.call(api.ReportDeliveriesRequest(reports=reports))
        return orders

    async def names(self, after=0):
        return [each.event_name.removeprefix("ai.task_") for each in await self.sent(after)]


async def add_sender(sim, name="sender", features=(NOTICES,)):
    hooks = ExecutorOffer(name="hooks", kind="webhook")
    return Sender(await sim.add_node(name, executors=[hooks], features=features))


@pytest.fixture
async def hook(sim):
    await sim.call(api.CreateWebhookRequest(name="hook", url="https://receiver.test/"))
    return await add_sender(sim)


@pytest.fixture
async def chat(sim):
    await sim.call(
        api.CreateWebhookRequest(name="c", url="https://chat.test/", format="WEBHOOK_FORMAT_SLACK")
    )
    return await add_sender(sim)


async def test_each_new_wait_for_approval_is_told_once(sim, hook):
    id = await sim.submit(approval=True, approval_reason="It ships")
    (order,) = await hook.sent()
    assert (order.event_name, order.event.message) == ("ai.task_needs_approval", "It ships")

    await sim.call(AmendTaskRequest(id=id, text="More"))
    await sim.call(ApproveTaskRequest(id=id))
    assert await hook.names() == []
    await sim.call(AmendTaskRequest(id=id, text="And more"), may_approve=False)
    assert await hook.names() == ["needs_approval"]

    worker = await sim.add_node("worker")
    await sim.submit(automatic=True)
    await worker.fail(tasks.FAILURE_CODE_GUARD_HELD)
    assert await hook.names() == ["needs_approval"]


async def test_changed_checks_are_told_beside_the_completion(sim, hook):
    worker = await sim.add_node("worker")
    await sim.submit()
    receipt = tasks.Receipt(verdict=tasks.CHECK_VERDICT_CHECKS_CHANGED, changed_check_files=["test_a.py"])
    await worker.finish(result=tasks.Result(receipt=receipt))
    completed, changed = await hook.sent()
    assert changed.event_name == "ai.task_checks_changed" and "test_a.py" in changed.event.message
    assert completed.event_id != changed.event_id


@pytest.mark.parametrize(
    ("code", "name", "subject"),
    [
        (tasks.FAILURE_CODE_CREDENTIAL_REJECTED, "login_refused", "echo on node worker-name"),
        (tasks.FAILURE_CODE_QUOTA_EXCEEDED, "account_parked", "echo, until"),
    ],
)
async def test_a_refusal_that_many_tasks_meet_is_told_once_and_later_again(sim, hook, code, name, subject):
    worker = await sim.add_node("worker", slots=3)
    await sim.submit_many([spec() for _ in range(3)])
    for _ in range(3):
        await worker.fail(code)
    (order,) = await hook.sent()
    assert order.event_name.endswith(name) and order.event.message.startswith(subject)

    await sim.pass_time(REMINDER_SECONDS)
    await worker.fail(code)
    assert await hook.names() == [name]


async def test_an_outage_is_told_once_it_lasts_and_does_not_silence_a_limit(sim, hook):
    worker = await sim.add_node("worker")
    id, told = await sim.submit(), []
    for _ in range(6):
        await worker.fail(**OUTAGE)
        told.append([each.event.message.partition(":")[0] for each in await hook.sent()])
        await wait_out_parking(sim, worker, id)
    assert told == [[], [], [], [], ["echo, until its provider is back"], []]

    await worker.fail(tasks.FAILURE_CODE_QUOTA_EXCEEDED)
    assert await hook.names() == ["account_parked"]


async def test_a_steps_question_is_one_message_about_its_pipeline(sim, chat):
    worker = await sim.add_node("worker", features=FEATURES, repos=["/app"])
    asked = CreatePipelineRequest(spec={"goal": "Paint", "executor": "echo", "repo": "/app"})
    id = (await sim.call(asked)).task.id
    await worker.fail(tasks.FAILURE_CODE_NEEDS_INPUT, question=Question(id="1", text="Teal?"))
    (order,) = await chat.sent(after=5)
    assert (order.task.id, order.count, order.event.message) == (id, 1, "Teal?")


async def test_candidates_are_told_only_through_their_task(sim, chat):
    worker = await sim.add_node("worker", slots=3, features=FEATURES)
    id = await sim.submit(best_of=3, max_attempts=1)
    asking, failing, _ = worker.tasks
    await worker.update(asking, question=Question(id="1", text="Teal?"))
    await worker.fail(tasks.FAILURE_CODE_EXECUTOR_FAILED, failing)
    told = await chat.sent(after=3)
    for each in worker.tasks:
        await worker.finish(each)
    told += await chat.sent(after=15)
    assert [(each.event_name, each.task.id, each.count) for each in told] == [
        ("ai.task_asked", id, 1),
        ("ai.task_pick_needed", id, 1),
    ]


async def test_a_spent_budget_is_one_message(sim, chat):
    worker = await sim.add_node("worker")
    await sim.submit(budget=tasks.Budget(tokens=10))
    await worker.fail(tasks.FAILURE_CODE_EXECUTOR_FAILED, usage=tasks.Usage(input_tokens=11))
    assert await chat.names(after=60) == ["budget_spent"]


async def test_a_projects_spent_budget_is_told_once_a_day(sim):
    await sim.add_project("lean", daily_budget=tasks.Budget(tokens=10))
    await sim.call(api.CreateWebhookRequest(project="lean", name="hook", url="https://receiver.test/"))
    hook, worker = await add_sender(sim), await sim.add_node("worker")
    await sim.submit("lean")
    await worker.finish(usage=tasks.Usage(input_tokens=11))
    await sim.submit("lean")
    assert await hook.names() == ["completed", "budget_spent"]


async def test_a_flood_of_failures_is_one_message_and_holds_up_no_request(sim, chat):
    worker = await sim.add_node("worker", slots=25)
    first, *_ = await sim.submit_many([spec(max_attempts=1) for _ in range(500)])
    told = []
    for wave in range(20):
        sim.autocommit = False
        for id in worker.tasks:
            await worker.fail(tasks.FAILURE_CODE_EXECUTOR_FAILED, id)
        sim.autocommit = True
        if wave == 5:
            await sim.submit(approval=True)
        await sim.commit()
        told += await chat.names(after=5)
    assert told == ["needs_approval"]

    await sim.restart()
    await chat.node.connect()
    (order,) = await chat.sent(after=10)
    assert (order.event_name, order.count, order.task.id) == ("ai.task_failed", 500, first)


async def test_a_chat_waits_for_a_node_that_knows_its_format(sim):
    await sim.call(api.CreateWebhookRequest(name="c", url="https://chat.test/", format="WEBHOOK_FORMAT_NTFY"))
    older = await add_sender(sim, "older", features=())
    await sim.submit(approval=True)
    assert await older.names(after=5) == []
    assert await (await add_sender(sim)).names(after=5) == ["needs_approval"]


async def test_a_chat_hears_once_of_a_pull_requests_failed_follow_up(sim, chat):
    worker = await sim.add_node("worker", repos=[REPO])
    await sim.submit(repo=REPO, pull_request=True)
    done = await worker.finish(checkpoint=tasks.Checkpoint(commit_sha="b" * 40))
    await holds(sim, ONE)
    asked = PullRequestFollowUp(task_id=done, prompt="Fix", head_sha=SHA, base_sha=SHA)
    await sim.call(update(*await records(sim), follow_up=asked))
    await worker.fail(tasks.FAILURE_CODE_GAVE_UP)
    stuck = update(*await records(sim))
    stuck.pull_request.problem = "Nothing was pushed"
    await sim.call(stuck)
    assert sorted(await chat.names(after=15)) == ["pull_request_ready", "pull_request_stuck"]
