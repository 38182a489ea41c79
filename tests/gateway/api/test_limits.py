"""What docs/reference/limits.md allows is accepted, and the next step is refused plainly."""

import json

from taskyard import TaskSpec, TaskyardError
from taskyard._support.limits import KIB
from taskyard.v1.schedule_service_pb2 import Schedule
from taskyard.v1.task_pb2 import FAILURE_CODE_LIMIT_EXCEEDED, TASK_STATUS_COMPLETED
from tests.gateway.api.test_requests import nested
from tests.support.calls import echo, refusal


async def test_a_rate_limited_submission_is_refused_and_not_in_doubt(new_yard):
    yard = new_yard(rate_limit=5).start()
    stored, reasons = 0, []
    async with yard.client(project="default", retry_for=0) as client:
        while len(reasons) < 3:
            try:
                await client.submit(echo())
                stored += 1
            except TaskyardError as error:
                reasons.append(error.reason)
    assert set(reasons) == {"RATE_LIMITED"}
    async with yard.client() as client:
        assert (await client.status()).tasks.pending == stored
        for _ in range(15):
            await client.submit(echo())
        assert (await client.status()).tasks.pending == stored + 15


async def test_an_answer_may_be_as_deep_as_a_payload(tenant, client):
    tenant.start_node('isolation = "host"\nexecutors.cat = { kind = "cmd", argv = ["cat"] }')

    async def answer(depth):
        spec = TaskSpec(executor="cat", prompt=json.dumps(nested(depth)), output_schema="{}")
        return await client.wait((await client.submit(spec)).id)

    deepest = await answer(20)
    assert deepest.status == TASK_STATUS_COMPLETED, deepest.failure
    assert [task.result.data async for task in client.export()] == [deepest.result.data]
    assert (await answer(21)).failure.code == FAILURE_CODE_LIMIT_EXCEEDED


async def test_a_scheduled_spec_is_measured_as_it_was_sent(client):
    schedule = Schedule(name="largest", cron="@monthly", spec=echo("x" * (256 * KIB - 10)))
    assert schedule.spec.ByteSize() == 256 * KIB
    await client.create_schedule(schedule)
    schedule.spec.prompt += "x"
    assert "256 KiB" in (await refusal(client.create_schedule(schedule))).message


async def test_a_timeout_past_the_limit_is_shown_in_full(client):
    await client.submit(echo(timeout={"seconds": 30 * 86_400}))
    error = await refusal(client.submit(echo(timeout={"seconds": 30 * 86_400 + 1})))
    assert "2,592,001 s" in error.message
