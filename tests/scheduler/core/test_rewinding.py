"""Each feature's waits keep their length when a clock that was a year ahead is set right."""

import pytest

from taskyard._support.times import timestamp
from taskyard.v1 import access_service_pb2 as access
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import webhook_service_pb2 as webhooks
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.webhooks import FAILED
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access import sessions, tokens
from taskyard_scheduler.core.features.webhooks.outboxes import Outboxes
from tests.scheduler.core.test_clock import YEAR, go_back
from tests.scheduler.core.test_pull_requests import ONE, OTHER, holds
from tests.scheduler.core.test_questions import asking

pytestmark = pytest.mark.parametrize("restart", [False, True])


@pytest.fixture(autouse=True)
async def ahead(sim):
    await sim.pass_time(YEAR)


async def test_a_question_expires(sim, restart):
    _, id = await asking(sim, answer_timeout={"seconds": 100})
    await go_back(sim, YEAR, restart)
    await sim.pass_time(99)
    assert (await sim.get(id)).phase == tasks.TASK_PHASE_NEEDS_INPUT
    await sim.pass_time(2)
    assert (await sim.get(id)).failure.code == tasks.FAILURE_CODE_UNANSWERED


async def test_a_webhook_is_tried_again(sim, restart):
    node = await sim.add_node("a", executors=["echo", ExecutorOffer(name="post", kind="webhook")])
    await sim.call(webhooks.CreateWebhookRequest(url="https://example.com/", events=[FAILED]))
    await sim.submit(max_attempts=1)
    await node.fail(tasks.FAILURE_CODE_EXECUTOR_FAILED)

    def in_flight():
        (outbox,) = sim.state.extension(Outboxes).by_id.values()
        return list(outbox.in_flight)

    (token,) = in_flight()
    await sim.call(webhooks.ReportDeliveriesRequest(reports=[{"token": token, "outcome": {"error": "No"}}]))
    await go_back(sim, YEAR, restart)
    await sim.pass_time(1)
    assert not in_flight()
    await sim.pass_time(2)
    assert in_flight()


async def test_a_sign_in_code_and_a_session_end(sim, restart):
    code = sessions.new_code(sim.state, b"token").code
    await sim.call(sessions.OpenSession(key="session", code=code))
    sessions.new_code(sim.state, b"token")
    await sim.commit()
    await go_back(sim, YEAR, restart)
    for wait, left in ((599, [1, 1]), (2, [0, 1]), (7 * 86_400, [0, 0])):
        await sim.pass_time(wait)
        assert [len(sim.state.documents(kind)) for kind in (sessions.CODES, sessions.SESSIONS)] == left


async def test_sign_ins_and_invitations_end_but_a_chosen_expiry_stays(sim, restart):
    kinds = {
        "sign-in": {"signed_in": True},
        "invitation": {"permissions": [access.PERMISSION_JOIN]},
        "own": {},
    }
    for id, fields in kinds.items():
        token = access.Token(id=id, expires_at=timestamp(sim.now + 100), **fields)
        tokens.save(sim.state, token, id, False, Caller())
    await sim.commit()
    await go_back(sim, YEAR, restart)
    left = {
        each.token.id: each.token.expires_at.seconds - sim.now for each in tokens.directory(sim.state).tokens
    }
    assert left == {"sign-in": 100, "invitation": 100, "own": YEAR + 100}


async def test_a_dead_bridges_lease_runs_out(sim, restart):
    assert await holds(sim, ONE)
    await go_back(sim, YEAR, restart)
    await sim.pass_time(29)
    assert not await holds(sim, OTHER)
    for _ in range(2):
        await sim.pass_time(31)
    assert await holds(sim, OTHER)
