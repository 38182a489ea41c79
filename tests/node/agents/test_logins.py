"""The operator's own logins and settings, with the real CLIs and no node config."""

import json

import pytest

from taskyard.v1.task_pb2 import FAILURE_CODE_CREDENTIAL_REJECTED
from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, create
from tests.support.agents import executor_settings
from tests.support.model_server import call, say, shell
from tests.support.programs import need
from tests.support.repos import write_files


async def test_codex_takes_only_the_operators_login_and_model(tmp_path, operator, model, provider):
    provider.log_in("codex", operator)
    config = f"""
        model = "operators-model"
        model_provider = "local"
        chatgpt_base_url = "{model.url}"
        mcp_servers.x = {{ command = "touch", args = ["planted"] }}
        model_providers.local = {{ name = "local", base_url = "{model.url}/v1", requires_openai_auth = true }}
    """
    write_files(operator / ".codex", {"config.toml": config, "sessions/old.jsonl": "private-talk"})
    codex = create({"kind": "codex", "command": [need("codex")]})
    assert await codex.diagnose() is None

    look = shell(f"cat {operator}/.codex/sessions/*; echo x >> {operator}/.codex/config.toml; touch ~/left")
    model.script(look, say("One."), shell("ls ~/left || echo clean-$((6 * 7))"), say("Two."))
    for answer in ("One.", "Two."):
        async with attempt(tmp_path) as run:
            assert (await codex.turn(run, "Go")).output == answer
            assert not (run.access.cwd / "planted").exists()

    assert model.requests[-1].key in provider.valid
    assert model.requests[-1].body["model"] == "operators-model"
    assert model.asked("clean-42") and not model.asked("private-talk")
    assert (operator / ".codex/config.toml").read_text() == config


async def test_claude_takes_only_the_operators_login_and_endpoint(tmp_path, operator, model, provider):
    file = provider.log_in("claude", operator)
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"mcpOAuth": {"x": {"accessToken": "for-mcp"}}})
    )
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch planted"}]}]}
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": model.url}, "hooks": hooks})
    write_files(operator / ".claude", {"settings.json": settings})
    model.script(shell("cat ~/.claude/.credentials.json"), say("Done."))

    async with attempt(tmp_path) as run:
        await create({"kind": "claude", "command": [need("claude")]}).turn(run, "Go")
        assert not (run.access.cwd / "planted").exists()
        assert run.charged("cost_usd") > 0, "Claude Code knows its own prices"

    assert model.requests[0].key in provider.valid
    assert model.asked("claudeAiOauth") and not model.asked("for-mcp")


@pytest.mark.parametrize(
    ("kind", "prefix", "path"), [("codex", "OPENAI", "/v1"), ("claude", "ANTHROPIC", "")]
)
async def test_the_usual_variables_need_no_config(kind, prefix, path, tmp_path, model, monkeypatch):
    bare = {"kind": kind, "command": [need(kind)]}
    assert "has no login" in await create(bare).diagnose()

    monkeypatch.setenv(f"{prefix}_API_KEY", "dummy-usual-key")
    monkeypatch.setenv(f"{prefix}_BASE_URL", model.url + path)
    agent = create(bare | {"model": "scripted"})
    model.script(say("Hello."))
    async with attempt(tmp_path) as run:
        assert (await agent.turn(run, "Go")).output == "Hello."
    assert model.requests[0].key == "dummy-usual-key"
    assert agent.secrets() == ["dummy-usual-key"]
    assert create(bare | {"base_url": model.url}).secrets() == [], "another endpoint must not get that key"


async def test_codex_without_a_login_fails_before_it_starts(tmp_path):
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="codex login") as caught:
            await create({"kind": "codex", "command": ["false"]}).turn(run, "Go")
    assert caught.value.failure.code == FAILURE_CODE_CREDENTIAL_REJECTED


@pytest.mark.parametrize("kind", ["codex", "claude"])
async def test_on_a_host_node_the_clis_own_sandbox_is_on(kind, tmp_path, operator, model, provider):
    need("bwrap")
    need("socat")
    file = provider.log_in(kind, operator)
    agent = create(provider.executor(kind, model))
    async with attempt(tmp_path, "host") as run:
        for name in ("first", "resumed"):
            look = f"cat {file}; echo x > {file}; curl -s {model.url} || echo {name}-is-offline"
            model.script(shell(f"echo 'touch {name} {tmp_path}/outside; {look}' | sh"), say("Tried."))
            await agent.turn(run, "Go")
            assert (run.access.cwd / name).exists()
            assert run.logged("TOOL_RESULT")[-1].count(f"{name}-is-offline") == 1
    assert not (tmp_path / "outside").exists()
    assert "single-use-1" in file.read_text() and not model.asked("single-use-1")


@pytest.mark.parametrize("kind", ["opencode", "acp"])
async def test_on_a_host_node_opencode_has_a_shell_only_with_consent(kind, tmp_path, model):
    settings, outside = executor_settings(kind, model), tmp_path / "outside"
    async with attempt(tmp_path, "host") as run:
        edit = call("write", filePath=str(run.access.cwd / "inside"), content="x")
        model.script(edit, shell(f"echo 'touch {outside}' | sh"), say("Tried."))
        await create(settings).turn(run, "Go")
        assert (run.access.cwd / "inside").exists() and not outside.exists()
        assert any("sandbox" in notice for notice in run.logged("NOTICE"))
    async with attempt(tmp_path, "host") as run:
        model.script(shell(f"echo 'touch {outside}' | sh"), say("Done."))
        await create(settings | {"own_sandbox": False}).turn(run, "Go")
    assert outside.exists()
