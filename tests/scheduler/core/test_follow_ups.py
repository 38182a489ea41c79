"""Where `amend` goes on from."""

import pytest

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.participant_service_pb2 import (
    CreateParticipantRequest,
    ParticipantSettings,
    UpdateParticipantRequest,
)
from taskyard.v1.task_pb2 import Checkpoint
from taskyard.v1.task_service_pb2 import AmendTaskRequest


async def amend(sim, id, text="more"):
    return await sim.call(api.AmendTaskRequest(id=id, text=text))


@pytest.fixture
async def node(sim):
    return await sim.add_node("a")


@pytest.fixture
async def first(sim, node):
    await sim.submit(max_attempts=1)
    return await node.finish(checkpoint=Checkpoint(conversation_id="first"))


@pytest.mark.parametrize("code", [tasks.FAILURE_CODE_VERIFY_FAILED, tasks.FAILURE_CODE_PROTECTED_PATH])
async def test_a_task_that_failed_its_checks_is_followed_up(sim, node, code):
    id, saved = await sim.submit(max_attempts=1), Checkpoint(conversation_id="c", bundle_artifact_id="b")
    await node.fail(code, checkpoint=saved)
    answer = await amend(sim, id)
    assert answer.delivery == api.AMEND_DELIVERY_FOLLOW_UP
    assert (answer.task.spec.follows, answer.task.checkpoint) == (id, saved)
    assert (await sim.get(id)).failure.code == code


async def test_each_amendment_goes_on_from_the_one_before(sim, node, first):
    latest = ""
    for text in "xyz":
        answer = await amend(sim, first, text)
        assert (answer.newest_follow_up, answer.task.spec.follows) == (latest, latest or first)
        latest = await node.finish(checkpoint=Checkpoint(conversation_id=text))
        await sim.restart()
        await node.connect()
    assert answer.task.checkpoint.conversation_id == "y"


async def test_a_follow_up_that_has_not_ended_gets_the_instructions_or_is_named(sim, node, first):
    await node.disconnect()
    waiting = (await amend(sim, first, "x")).task.id
    answer = await amend(sim, first, "y")
    assert (answer.delivery, answer.task.id) == (api.AMEND_DELIVERY_AT_START, waiting)
    await node.connect()
    refusal = await sim.refusal(api.AmendTaskRequest(id=first, text="z"))
    assert f"is {waiting[:8]}. The executor echo takes no instructions while it runs" in refusal.message


async def test_a_cancelled_follow_up_is_passed_over_but_a_failed_one_is_not(sim, node, first):
    cancelled = (await amend(sim, first)).task.id
    await sim.call(api.CancelTaskRequest(id=cancelled))
    answer = await amend(sim, first)
    assert (answer.task.spec.follows, answer.cancelled_follow_ups) == (first, [cancelled])
    failed = await node.fail(tasks.FAILURE_CODE_TIMEOUT)
    assert f"retry {failed[:8]}" in (await sim.refusal(api.AmendTaskRequest(id=first, text="y"))).message
    await sim.submit(follows=first)
    instead = await node.finish()
    assert (await amend(sim, first)).task.spec.follows == instead


async def participant_task(sim):
    node = await sim.add_node("a", executors=("codex", "claude"))
    await sim.call(CreateParticipantRequest(id="bot", settings=ParticipantSettings(executor="codex")))
    return await node.finish(await sim.submit(executor="", participant_id="bot"))


async def test_a_follow_up_goes_to_the_executor_that_its_participant_has_now(sim):
    id = await participant_task(sim)
    await sim.call(UpdateParticipantRequest(id="bot", settings=ParticipantSettings(executor="claude")))
    assert (await sim.call(AmendTaskRequest(id=id, text="more"))).task.spec.executor == "claude"


async def test_an_inactive_participant_gets_no_follow_up(sim):
    id = await participant_task(sim)
    await sim.call(UpdateParticipantRequest(id="bot", settings=ParticipantSettings(is_active=False)))
    assert "is not active" in (await sim.refusal(AmendTaskRequest(id=id, text="more"))).message
