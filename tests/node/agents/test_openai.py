import json

import pytest

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, code_of, create
from tests.support.agents import COST_PER_CALL, executor_config, executor_settings
from tests.support.model_server import fail, say


def endpoint(model, **settings):
    return create(executor_settings("openai", model) | settings)


async def test_a_wrong_answer_is_corrected_and_a_follow_up_remembers(tenant, client, model):
    schema = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
    model.script(say({"sum": "four"}), say({"sum": 4}), say({"sum": 8}))
    tenant.start_node(executor_config("openai", model, system="Be brief.", options={"temperature": 0}))

    task = await client.submit(TaskSpec(executor="openai", prompt="2 + 2", output_schema=json.dumps(schema)))
    task = await client.wait(task.id)

    assert task.status == TASK_STATUS_COMPLETED, task.failure
    assert (task.result.data.struct_value["sum"], task.result.evidence.isolation) == (4, "")
    assert (task.usage.input_tokens, task.usage.cost_usd) == (2000, pytest.approx(2 * COST_PER_CALL))
    body = model.requests[0].body
    assert body["response_format"]["json_schema"] == {"name": "answer", "schema": schema, "strict": False}
    assert (body["stream"], body["temperature"]) == (True, 0)

    follow_up = await client.wait((await client.amend(task.id, "Double it")).task.id)
    assert follow_up.result.output == '{"sum": 8}'
    roles = [message["role"] for message in model.requests[-1].messages]
    assert roles == ["system", "user", "assistant", "user", "assistant", "user"]


async def test_an_answer_that_breaks_off_is_charged_by_its_length(tmp_path, model):
    model.script(say("word " * 400) | {"cut_after": 2})
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed):
            await endpoint(model).turn(run, "text " * 800)
    written = len("".join(run.logged("STDOUT")))
    assert written and run.charged("output_tokens") == pytest.approx(written / 4, abs=1)
    assert 1000 <= run.charged("input_tokens") < 1100 and run.charged("cost_usd")


async def test_fails_over_and_stays_with_the_key_that_works(tmp_path, model, monkeypatch):
    monkeypatch.setenv("SPARE_KEY", "key-good\n")
    steps = {"key-refused": fail(401), "key-limited": fail(429), "key-good": say("Hello")}
    model.script(lambda request: steps[request.key])
    executor = endpoint(model, api_keys=["key-refused", "key-limited"], api_key_env=["SPARE_KEY", "UNSET"])
    async with attempt(tmp_path) as run:
        for _ in range(2):
            assert (await executor.turn(run, "Hi")).output == "Hello"
        assert run.logged("STDOUT")[:2] == ["He", "llo"]
    assert [request.key for request in model.requests] == [*steps, "key-good"]
    assert executor.secrets() == list(steps)


@pytest.mark.parametrize(
    ("steps", "code", "wait"),
    [
        ([fail(401), fail(403)], "ALL_KEYS_FAILED", 0),
        ([fail(401), fail(500)], "ALL_KEYS_FAILED", 0),
        ([fail(429, {"retry-after": 90}), fail(429, {"retry-after": 30})], "QUOTA_EXCEEDED", 30),
        ([fail(401), fail(429, {"retry-after": 30})], "QUOTA_EXCEEDED", 30),
        ([fail(500), fail(503)], "TRANSIENT", 0),
        ([fail(400)], "EXECUTOR_FAILED", 0),
        ([say("Cut off") | {"finish": "length"}], "EXECUTOR_FAILED", 0),
        ([say("Cut off") | {"cut_after": 1}], "TRANSIENT", 0),
    ],
)
async def test_names_the_failure(tmp_path, model, steps, code, wait):
    model.script(*steps)
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed) as caught:
            await endpoint(model, api_keys=["key-one", "key-two"]).turn(run, "Hi")
    assert (code_of(caught.value), caught.value.failure.retry_after.seconds) == (code, wait)
    assert len(model.requests) == len(steps)


async def test_the_usual_key_goes_to_no_other_endpoint(tmp_path, model, monkeypatch):
    assert "OPENAI_API_KEY" in await create({"kind": "openai", "model": "m"}).diagnose()
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-usual-key")
    model.script(say("Hello"))
    async with attempt(tmp_path) as run:
        await endpoint(model, api_keys=[]).turn(run, "Hi")
    assert model.requests[0].key == "none"
