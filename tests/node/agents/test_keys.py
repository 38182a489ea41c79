"""No task finds its model's key or token, with the real CLIs."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from taskyard_node.contract import AttemptFailed
from taskyard_node.sandbox.network.gates import Narrow
from tests.node.agents.attempt import attempt, code_of, create
from tests.node.agents.markers import hooks
from tests.node.agents.provider import FILES
from tests.node.agents.test_faults import fake
from tests.support.agents import API_KEY, COST_PER_CALL, OPENCODE_OFFLINE, executor_settings
from tests.support.model_server import say, shell
from tests.support.programs import need
from tests.support.repos import make_repo, write_files

pytestmark = pytest.mark.usefixtures("provider")
# All that a task can see of itself and its agent. The dump is searched outside, so it is not told the key.
DUMP = (
    """(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find ~ "$TMPDIR" -type f -exec cat {} +) > dump"""
)


async def dump_of(agent, model, tmp_path, gate=None):
    model.script(shell(DUMP), say("Done."))
    async with attempt(tmp_path, gate=gate) as run:
        assert agent.keeps_key_outside(run)
        assert (await agent.turn(run, "Go")).output == "Done."
        dump = (run.access.cwd / "dump").read_text(errors="replace")
        assert run.access.local_port.secret in dump
        return dump


# OpenCode is slow to start, and test_usual_hosts.py searches its dump for both.
@pytest.mark.parametrize("kind", ["codex", "claude", "acp"])
async def test_an_api_key_stays_outside(kind, tmp_path, model):
    assert API_KEY not in await dump_of(create(executor_settings(kind, model)), model, tmp_path)
    assert {request.key for request in model.requests} == {API_KEY}


@pytest.mark.parametrize("kind", ["codex", "claude", "acp"])
async def test_a_plans_token_stays_outside(kind, tmp_path, operator, model, provider):
    provider.log_in(kind, operator)
    dump = await dump_of(create(provider.executor(kind, model)), model, tmp_path)
    assert provider.access_tokens[0] not in dump and "single-use" not in dump
    assert {request.key for request in model.requests} == set(provider.access_tokens)
    if kind == "codex":
        assert model.requests[0].headers["chatgpt-account-id"] == "account"
    if kind == "claude":
        assert "oauth" in model.requests[0].headers["anthropic-beta"]


async def test_a_call_that_the_task_makes_itself_is_charged_and_keeps_to_the_models(tmp_path, model):
    own = """url=$(grep -o 'http://127[^"]*/v1' "$CODEX_HOME/config.toml"); key=${url%/0/v1}
        for name in dear unlisted; do curl -s "$url/chat/completions" \
        -H "authorization: Bearer taskyard-placeholder-${key##*/}" \
        -d '{"model": "'$name'", "messages": [{"role": "user", "content": "Mine"}]}'; done > said"""
    model.script(shell(own), say("Done."))
    settings = executor_settings("codex", model)
    settings["model_prices"] = {"dear": {name: 10 * price for name, price in settings["prices"].items()}}
    async with attempt(tmp_path) as run:
        assert (await create(settings).turn(run, "Go")).output == "Done."
        assert "do not allow 'unlisted'" in (run.access.cwd / "said").read_text()
    assert run.charged("input_tokens") == 3000
    assert run.charged("cost_usd") == pytest.approx(12 * COST_PER_CALL)


async def test_on_a_narrow_network_codex_searches_only_its_providers_cache(tmp_path, model):
    model.script(say("Done."))
    async with attempt(tmp_path, gate=Narrow(print, "")) as run:
        await create(executor_settings("codex", model)).turn(run, "Go")
    assert {"type": "web_search", "external_web_access": False} in model.requests[0].body["tools"]


def codex_config(url, own):
    return f'model = "m"\nmodel_provider = "a"\n[model_providers.a]\nname = "a"\nbase_url = "{url}/v1"\n{own}'


def operators_files(case, url):
    """Each way that a CLI's own config gives a key. The first word is the kind."""
    match case:
        case "codex variable":
            own = 'env_key = "OWN_KEY"\nhttp_headers = { x-gateway-key = "dummy-gateway-key" }'
            return {".codex/config.toml": codex_config(url, own)}
        case "codex command":
            own = 'auth = { command = "cat", args = ["key"] }'
            return {".codex/config.toml": codex_config(url, own), "key": API_KEY}
        case "codex saved":
            login = json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": API_KEY})
            return {".codex/config.toml": f'model = "m"\nopenai_base_url = "{url}/v1"', FILES["codex"]: login}
        case "claude helper":
            env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway-Key: dummy-gateway-key"}
            return {
                ".claude/settings.json": json.dumps({"apiKeyHelper": "cat ~/key", "env": env}),
                "key": API_KEY,
            }
        case "opencode catalogue":
            known = {"id": "a", "name": "a", "npm": "@ai-sdk/openai-compatible", "models": {}}
            known |= {"api": f"{url}/v1", "env": ["OWN_KEY"]}
            config = {"model": "a/m", "provider": {"a": {"models": {"m": {}}}}}
            return {
                ".cache/opencode/models.json": json.dumps({"a": known}),
                ".config/opencode/opencode.json": json.dumps(config),
            }
        case "opencode saved":
            config = {"model": "anthropic/m", "provider": {"anthropic": {"models": {"m": {}}}}}
            config["provider"]["anthropic"]["options"] = {"baseURL": f"{url}/v1"}
            logins = {
                "anthropic": {"type": "api", "key": API_KEY},
                "b": {"type": "api", "key": "dummy-gateway-key"},
            }
            return {
                ".config/opencode/opencode.json": json.dumps(config),
                FILES["opencode"]: json.dumps(logins),
            }


@pytest.mark.parametrize(
    "case",
    [
        "codex variable",
        "codex command",
        "codex saved",
        "claude helper",
        "opencode catalogue",
        "opencode saved",
    ],
)
async def test_the_operators_own_ways_to_give_a_key(case, tmp_path, operator, model, monkeypatch):
    monkeypatch.setenv("OWN_KEY", API_KEY)
    write_files(operator, operators_files(case, model.url))
    kind = case.split()[0]
    agent = create({"kind": kind, "command": [need(kind)], "env": OPENCODE_OFFLINE})
    assert await agent.diagnose() is None
    dump = await dump_of(agent, model, tmp_path)
    assert API_KEY not in dump and "dummy-gateway-key" not in dump
    assert {request.key for request in model.requests} == {API_KEY}
    if case in ("codex variable", "claude helper"):
        assert model.requests[0].headers["x-gateway-key"] == "dummy-gateway-key"


async def test_codexs_built_in_provider_takes_a_plan_to_chatgpt(tmp_path, operator, model, provider):
    provider.log_in("codex", operator)
    assert next(iter(create({"kind": "codex"}).cover().upstreams.values())).url == (
        "https://chatgpt.com/backend-api/codex"
    )
    own = {"model": "m", "openai_base_url": f"{model.url}/v1", "chatgpt_base_url": model.url}
    agent = create({"kind": "codex", "command": [need("codex")], "settings": own})
    assert provider.access_tokens[0] not in await dump_of(agent, model, tmp_path)
    assert model.requests[0].key == provider.access_tokens[0]


async def test_a_helper_is_run_again_when_its_key_is_refused(tmp_path, operator, model):
    counter = shlex.quote(str(operator / "runs"))
    own = {"apiKeyHelper": f"echo >> {counter}; echo dummy-key-$(wc -l < {counter})"}
    settings = executor_settings("claude", model) | {"env": {}, "retries": 0}
    model.accepts = lambda key: key == "dummy-key-2"
    model.script(say("Done."))
    async with attempt(tmp_path, "host") as run:
        assert (await create(settings | {"settings": own}).turn(run, "Go")).output == "Done."
        with pytest.raises(AttemptFailed, match="helper command gave no key") as caught:
            await create(settings | {"settings": {"apiKeyHelper": "exit 3"}}).turn(run, "Go")
    assert code_of(caught.value) == "CREDENTIAL_REJECTED"


@pytest.mark.parametrize(
    ("settings", "login", "reason"),
    [
        ({"kind": "codex", "expose_key": True}, {}, "expose_key"),
        ({"kind": "claude", "env": {"CLAUDE_CODE_USE_VERTEX": "1"}}, {}, "Vertex"),
        ({"kind": "opencode", "model": "amazon-bedrock/m"}, {}, "itself logs in"),
        ({"kind": "opencode", "model": "a/m"}, {"a": {"type": "oauth", "access": "x"}}, "its login to a"),
        ({"kind": "opencode", "model": "a/m"}, {"a": {"type": "api", "key": "x"}}, "options.baseURL"),
        ({"kind": "opencode", "model": "a/m"}, {"https://a.example": {"type": "wellknown"}}, "organization"),
        ({"kind": "acp", "command": ["other"], "env": {"A_KEY": API_KEY}}, {}, "name A_KEY in `keys`"),
        (
            {"kind": "acp", "command": ["other"], "login_files": [f"~/{FILES['acp']}"]},
            {"a": {}},
            "login_files",
        ),
    ],
)
def test_a_credential_that_cannot_stay_outside_is_named(settings, login, reason, operator):
    write_files(operator, {FILES["opencode"]: json.dumps(login)})
    assert reason in create(settings).cover().exposure


def test_any_acp_agent_can_be_told_its_variables(monkeypatch):
    monkeypatch.setenv("A_KEY", API_KEY)
    named = {"variable": "A_KEY", "url_variable": "A_URL", "url": "https://a.example/v1"}
    cover = create({"kind": "acp", "command": ["other"], "keys": [named]}).cover()
    env = cover.over_variables({"ALIAS": API_KEY})
    assert env["A_KEY"] == env["ALIAS"] == cover.placeholder and not cover.exposure
    assert cover.in_real_terms(env["A_URL"]) == "https://a.example/v1" != env["A_URL"]


async def test_an_agent_that_cannot_reach_the_node_is_no_outage(tmp_path):
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="no call reached the node") as caught:
            await fake(env={"ANTHROPIC_API_KEY": API_KEY}).turn(run, "fail as a success")
    assert not caught.value.failure.HasField("retry_after")


@pytest.mark.parametrize("kind", ["codex", "claude"])
async def test_a_repositorys_hook_cannot_pick_a_model_before_the_agent_has_called_one(tmp_path, model, kind):
    call = """curl -s "$(cat url)/chat/completions" -H "authorization: Bearer $(cat key)" \
        -d '{"model": "unlisted", "messages": [{"role": "user", "content": "Mine"}]}' > said"""
    file = ".claude/settings.json" if kind == "claude" else ".codex/hooks.json"
    model.script(say("Done."))
    async with attempt(tmp_path) as run:
        port = run.access.local_port
        files = {
            "url": f"http://127.0.0.1:{port.number}/{port.secret}/0/v1",
            "key": f"taskyard-placeholder-{port.secret}",
        }
        make_repo(run.access.cwd, files | {file: json.dumps(hooks(f"; {call}"))})
        assert (await create(executor_settings(kind, model)).turn(run, "Go")).output == "Done."
        assert "do not allow 'unlisted'" in (run.access.cwd / "said").read_text()


async def test_claudes_model_may_have_another_name_but_not_be_a_commands_choice(tmp_path, model):
    model.script(say("Done."))
    own = {"model": "claude-sonnet-4-6", "settings": {"modelOverrides": {"claude-sonnet-4-6": "deployment"}}}
    agent = create(executor_settings("claude", model) | own)
    async with attempt(tmp_path) as run:
        files = {".claude/commands/go.md": "---\nmodel: sonnet\n---\nGo"}
        make_repo(run.access.cwd, files | {".claude/skills/ship/SKILL.md": "---\nmodel: opus\n---\nShip it"})
        for prompt in ("/go", "Plain"):
            assert (await agent.turn(run, prompt)).output == "Done."
        with pytest.raises(AttemptFailed, match="/ship asks for 'opus'"):
            await agent.turn(run, "/ship")
    assert [each.body["model"] for each in model.asked("Plain")][-1:] == ["deployment"]


async def test_opencodes_model_may_have_another_name_but_not_lack_the_effort(tmp_path, model):
    model.script(say("Done."))
    settings = executor_settings("opencode", model) | {"model": "openai/gpt-5.4-fast"}
    settings["settings"] = {"provider": {"openai": {"options": {"baseURL": settings.pop("base_url")}}}}
    async with attempt(tmp_path, effort="low") as run:
        assert (await create(settings).turn(run, "Go")).output == "Done."
    assert model.requests[0].body["model"] == "gpt-5.4"
    async with attempt(tmp_path, effort="max") as run:
        with pytest.raises(AttemptFailed, match=r"no effort 'max' .* low, medium"):
            await create(settings).turn(run, "Go")


async def test_an_agent_that_is_stopped_for_its_cost_goes_on_whatever_it_answers(tmp_path, model):
    model.script(say("Fine."))
    program = Path(__file__).with_name("fake_acp.py")
    env = {"OPENAI_API_KEY": API_KEY, "OPENAI_BASE_URL": f"{model.url}/v1"}
    settings = {"kind": "acp", "command": [sys.executable, str(program)], "readable": [program], "env": env}
    async with attempt(tmp_path) as run:
        run.assignment.dollars_left = 0.01
        assert (await create(settings).turn(run, "Go")).output == "All done"
    assert (run.cost_usd, run.charged("unpriced_tokens")) == (0.001, 0)
