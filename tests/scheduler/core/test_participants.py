"""Who serves a participant, and what becomes of its tasks when it leaves."""

import pytest

from taskyard.errors import Code
from taskyard.v1 import participant_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.task_service_pb2 import AmendTaskRequest, RetryTasksRequest, TaskFilter
from taskyard_scheduler.store.filtering import matching

URL = "https://agent.example.com/tasks"


async def enlist(sim, id="bot", url="", **settings):
    await sim.call(api.CreateParticipantRequest(id=id, webhook_url=url, settings=settings))


async def give(sim, id="bot", **fields):
    return await sim.submit(executor="", participant_id=id, **fields)


async def executor_of_next(sim):
    return (await sim.get(await give(sim))).spec.executor


async def test_a_url_is_called_whatever_the_executor_and_stays_until_it_is_removed(sim):
    await sim.add_node("a", executors=["echo", ExecutorOffer(name="inside", kind="webhook")])
    await enlist(sim, url=URL, executor="echo")
    assert await executor_of_next(sim) == "webhook"
    for executor, keep, expected in [
        ("inside", True, "inside"),
        ("", True, "webhook"),
        ("echo", False, "echo"),
    ]:
        await sim.call(
            api.UpdateParticipantRequest(id="bot", settings={"executor": executor}, keep_webhook=keep)
        )
        assert await executor_of_next(sim) == expected


async def test_an_emptied_setting_is_cleared_or_refused(sim):
    await enlist(sim, executor="echo", name="Bot", model="large")
    emptied = await sim.call(api.UpdateParticipantRequest(id="bot", settings={"name": "", "model": ""}))
    assert (emptied.participant.settings.name, emptied.participant.settings.model) == ("bot", "")
    await enlist(sim, "outside", URL)
    for request in (
        api.UpdateParticipantRequest(id="bot", settings={"executor": ""}),
        api.UpdateParticipantRequest(id="outside", keep_webhook=False),
    ):
        assert "Nothing serves" in (await sim.refusal(request)).message


@pytest.mark.parametrize(
    "leaving",
    [
        api.DeleteParticipantRequest(id="bot"),
        api.UpdateParticipantRequest(id="bot", settings={"is_active": False}),
    ],
    ids=["deleted", "deactivated"],
)
async def test_its_tasks_end_when_it_leaves_and_it_gets_no_more(sim, leaving):
    node = await sim.add_node("a")
    await enlist(sim, executor="echo")
    await enlist(sim, "bot-2", executor="echo")
    done = await node.finish(await give(sim))
    running = await give(sim)
    waiting, others = await give(sim, after=[running]), await give(sim, "bot-2")

    assert (await sim.call(leaving)).cancelled == 2
    await sim.pass_time(1)
    assert node.tasks == [others]
    for id in (running, waiting):
        task = await sim.get(id)
        assert (
            task.status == tasks.TASK_STATUS_CANCELLED and "its participant bot was" in task.failure.message
        )
    for request in (AmendTaskRequest(id=done, text="More"), RetryTasksRequest(ids=[running])):
        assert (await sim.refusal(request)).code in (Code.NOT_FOUND, Code.FAILED_PRECONDITION)


async def test_tasks_are_listed_by_their_present_participant(sim):
    for id in ("bot", "bot-2"):
        await enlist(sim, id, executor="echo")
    await sim.submit(concurrency_key="bot")
    await give(sim)
    await sim.call(api.AssignParticipantRequest(id=await give(sim), participant_id="bot-2"))
    last = sim.state.last_task
    for id, expected in [("bot", [last - 1]), ("bot-2", [last]), ("bo", [])]:
        assert (
            await matching(sim.store, "default", TaskFilter(participant=id), [], None, 10, True) == expected
        )
