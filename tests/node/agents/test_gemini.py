"""Gemini CLI, a second ACP agent beside OpenCode."""

import json

import pytest

from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, code_of, create
from tests.node.agents.test_keys import DUMP
from tests.support.agents import API_KEY
from tests.support.model_server import Handler, Request, call, fail, say, strings
from tests.support.programs import need

pytestmark = pytest.mark.usefixtures("provider")


class GeminisApi(Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        name, _, method = self.path.rpartition("/")[2].partition(":")
        if not method.startswith("streamGenerateContent"):
            return self.send(404, "{}")
        messages = [{"role": each["role"], "content": "\n".join(strings(each))} for each in body["contents"]]
        request = Request(
            {"x-api-key": self.headers["x-goog-api-key"]}, {"model": name, "messages": messages}
        )
        step = self.server.answer(request)
        if status := step.get("status"):
            return self.send(status, json.dumps({"error": {"code": status} | step["error"]}))
        part = {"functionCall": {"name": step["tool"], "args": step["args"]}} if "tool" in step else step
        event = {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 50, "totalTokenCount": 1050},
        }
        return self.send(200, f"data: {json.dumps(event)}\n\n", {"content-type": "text/event-stream"})


@pytest.fixture
def gemini(model):
    model.RequestHandlerClass = GeminisApi
    env = {"GEMINI_API_KEY": API_KEY, "GOOGLE_GEMINI_BASE_URL": model.url}
    return create({"kind": "acp", "command": [need("gemini"), "--acp"], "model": "chosen", "env": env})


async def test_it_works_with_the_chosen_model_and_without_the_key(gemini, tmp_path, model):
    model.script(call("run_shell_command", command=DUMP), say("Dumped."), say("Again."))
    async with attempt(tmp_path) as run:
        assert (await gemini.turn(run, "case-first")).output == "Dumped."
        dump = (run.access.cwd / "dump").read_text(errors="replace")
        assert run.access.local_port.secret in dump and API_KEY not in dump
        assert len(run.logged("TOOL_CALL")) == len(run.logged("TOOL_RESULT")) == 1
        assert (await gemini.turn(run, "case-second")).output == "Again."
        assert run.charged("input_tokens") == 3000
        assert run.charged("unpriced_tokens") == 3150, "It reports no cost, so dollars cannot cap it"
    assert {(each.body["model"], each.key) for each in model.requests} == {("chosen", API_KEY)}
    assert "case-first" in model.requests[-1].text


async def test_once_it_has_reported_no_cost_a_turn_is_unpriced_from_its_start(gemini, tmp_path, model):
    for name, unpriced in (("first", 0), ("second", 1)):
        async with attempt(tmp_path) as run:
            seen = []
            model.on(
                name * 2,
                lambda _, run=run, seen=seen: seen.append(run.charged("unpriced_tokens")) or say("Hi"),
            )
            await gemini.turn(run, name * 2)
            assert (seen, run.charged("unpriced_tokens")) == ([unpriced], 1050)


async def test_its_refused_key_is_named(gemini, tmp_path, model):
    model.script(fail(400, message="API key not valid. Please pass a valid API key."))
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="API key not valid") as caught:
            await gemini.turn(run, "Go")
    assert code_of(caught.value) == "CREDENTIAL_REJECTED"
