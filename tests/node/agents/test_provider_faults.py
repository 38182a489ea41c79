"""The real CLIs under a policy, behind a proxy that blocks WebSockets, and at a plan's limit."""

import time

import pytest

from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, code_of, create
from tests.support.agents import executor_settings
from tests.support.model_server import Handler, fail, say, shell
from tests.support.programs import need

pytestmark = pytest.mark.usefixtures("provider")


async def test_claude_does_not_work_in_a_mode_that_denies_its_writes(tmp_path, model):
    policy = {"settings": {"permissions": {"disableBypassPermissionsMode": "disable"}}}
    settings = executor_settings("claude", model) | policy
    model.script(shell("touch made"), say("Done."))
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="not bypassPermissions") as caught:
            await create(settings).turn(run, "Go")
    assert code_of(caught.value) == "SETUP_FAILED"

    remedy = ["--permission-mode", "acceptEdits", "--allowedTools=Bash"]
    model.on("case-allowed", shell("touch made"), say("Done."))
    async with attempt(tmp_path) as run:
        await create(settings | {"args": remedy}).turn(run, "case-allowed")
        assert (run.access.cwd / "made").exists()


@pytest.mark.parametrize(("status", "answer"), [(403, say("Over HTTPS.")), (502, fail(500))])
async def test_codex_falls_back_from_websockets(status, answer, tmp_path, model):
    upgrades = []

    class NoWebSockets(Handler):
        def do_GET(self):
            upgrades.append(self.headers.get("upgrade"))
            self.send(status, "{}")

    model.RequestHandlerClass = NoWebSockets
    model.script(answer)
    local = {"name": "local", "base_url": f"{model.url}/v1", "supports_websockets": True}
    local |= {"stream_max_retries": 4, "request_max_retries": 0}
    own = {"model": "scripted", "model_provider": "local", "model_providers": {"local": local}}
    agent = create({"kind": "codex", "command": [need("codex")], "settings": own, "retries": 1})
    async with attempt(tmp_path) as run:
        if "text" in answer:
            assert (await agent.turn(run, "Go")).output == "Over HTTPS."
        else:
            with pytest.raises(AttemptFailed) as caught:
                await agent.turn(run, "Go")
            assert code_of(caught.value) == "TRANSIENT"
            assert 1 <= len(model.requests) <= 3, "`retries` still bounds the calls over HTTPS"
    assert upgrades.count("websocket") >= 5


async def test_claudes_weekly_limit_keeps_its_time_and_words(tmp_path, operator, model, provider):
    provider.log_in("claude", operator)
    wait = 3 * 86400
    limit = {"status": "rejected", "reset": int(time.time()) + wait, "representative-claim": "seven_day"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    model.script(fail(429, headers, message="The provider's own words"))
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="weekly limit") as caught:
            await create(provider.executor("claude", model)).turn(run, "Go")
    assert code_of(caught.value) == "QUOTA_EXCEEDED"
    assert caught.value.failure.retry_after.seconds == pytest.approx(wait, abs=600)


async def test_a_limit_on_claudes_api_key_keeps_the_providers_words(tmp_path, model):
    model.script(fail(429, {"retry-after": 3 * 86400}, message="Resets on Tuesday"))
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="Resets on Tuesday; the wait is six hours or more") as caught:
            await create(executor_settings("claude", model)).turn(run, "Go")
    assert code_of(caught.value) == "QUOTA_EXCEEDED"
