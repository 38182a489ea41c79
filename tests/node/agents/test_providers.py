"""A task uses the provider that the bare CLI would, or does not run."""

import json
import sqlite3
from contextlib import closing

import pytest

from taskyard_node.agents.config_files import parse
from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, code_of, create
from tests.support.agents import OPENCODE_OFFLINE
from tests.support.http_server import LocalServer, QuietHandler
from tests.support.model_server import say
from tests.support.programs import need
from tests.support.repos import write_files

pytestmark = pytest.mark.usefixtures("provider")
OWN = ".config/opencode"
RECENT = {".local/state/opencode/model.json": '{"recent": [{"providerID": "last", "modelID": "m"}]}'}


def never_started(kind, **settings):
    return create({"kind": kind, "command": ["false"], **settings})


def choosing(name):
    return json.dumps({"model": f"{name}/m"})


@pytest.mark.parametrize("choice", ['"model": "private/m",', ""])
async def test_opencode_follows_the_operators_jsonc(choice, tmp_path, operator, model, monkeypatch):
    monkeypatch.setenv("PRIVATE_URL", f"{model.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-unused-key")
    config = """{ // Ours.
        CHOICE "provider": {"private": {"npm": "@ai-sdk/openai-compatible", "models": {"m": {}},
            "options": {"baseURL": "{env:PRIVATE_URL}", "apiKey": "{file:key}"}, /* Last. */ }},
    }"""
    files = {"opencode.jsonc": config.replace("CHOICE", choice), "key": "dummy-private-key\n"}
    write_files(operator / OWN, files)
    agent = create({"kind": "opencode", "command": [need("opencode")], "env": OPENCODE_OFFLINE})
    model.script(say("Private."))
    async with attempt(tmp_path) as run:
        agent.launch(run)
        assert "dummy-unused-key" not in (run.access.home / OWN / "opencode.json").read_text()
        if not choice:  # Where OpenCode has the most room to choose another.
            assert (await agent.turn(run, "Go")).output == "Private."
            assert model.requests[0].key == "dummy-private-key"
    assert "dummy-private-key" in agent.secrets()
    assert (agent.model_choice()[0], agent.model_url()) == ("private", f"{model.url}/v1")


def test_each_of_opencodes_sources_counts_for_more_than_the_last(operator, monkeypatch):
    monkeypatch.setenv("OPENCODE_CONFIG", str(operator / "named.json"))
    monkeypatch.setenv("OPENCODE_CONFIG_DIR", str(operator / "folder"))
    write_files(operator, RECENT)
    agent = never_started("opencode")
    assert agent.model_choice() == ("last", "m")
    own = (f"{OWN}/{name}" for name in ("config.json", "opencode.json", "opencode.jsonc"))
    for index, name in enumerate([*own, "named.json", ".opencode/opencode.json", "folder/opencode.jsonc"]):
        write_files(operator, {name: choosing(index)})
        assert agent.model_choice() == (str(index), "m")
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", choosing("inline"))
    assert agent.model_choice() == ("inline", "m")
    write_files(operator / OWN, {"agents/build.md": "---\nmodel: agents/m\n---\nBuild."})
    assert agent.model_choice() == ("agents", "m")
    assert never_started("opencode", model="executors/m").model_choice() == ("executors", "m")


def test_opencode_finds_any_providers_key(monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "dummy-groq-key")
    agent = never_started("opencode")
    assert agent.model_choice() == ("groq", "")
    assert [each.url for each in agent.cover().upstreams.values()] == ["https://api.groq.com/openai/v1"]


async def test_an_organization_in_opencodes_console_leaves_the_choice_open(operator):
    write_files(operator, {f"{OWN}/opencode.json": choosing("own"), ".local/share/opencode/auth.json": "{}"})
    with closing(sqlite3.connect(operator / ".local/share/opencode/opencode.db")) as database:
        database.executescript("CREATE TABLE account_state AS SELECT 1 AS id, NULL AS active_org_id")
        assert await never_started("opencode").diagnose() is None
        database.executescript("UPDATE account_state SET active_org_id = 'ours'")
    assert "organization in its console" in await never_started("opencode").diagnose()
    assert await never_started("opencode", model="own/m").diagnose() is None


def test_comments_end_where_they_should():
    assert parse('{"a": "//x,}\\"/*", /* " */ "b": [1,], // }\n}', "", comments=True) == {
        "a": '//x,}"/*',
        "b": [1],
    }
    with pytest.raises(ValueError, match="line 3"):
        parse("{/*\n*/}\n/* open", "", comments=True)


@pytest.mark.parametrize(
    ("kind", "files", "cause"),
    [
        ("opencode", {f"{OWN}/opencode.jsonc": '{"model": '}, "opencode.jsonc is not valid JSON"),
        ("opencode", {f"{OWN}/opencode.json": "[]", **RECENT}, "opencode.json is not a JSON object"),
        ("opencode", {f"{OWN}/opencode.json": '{"model": "{file:absent}"}'}, "absent"),
        ("opencode", {f"{OWN}/opencode.json": '{"provider": {"a": {}, "b": {}}}'}, "could use a or b"),
        ("opencode", {".local/share/opencode/auth.json": '{"https://a.example": {}}', **RECENT}, "a.example"),
        ("opencode", {}, "no login or key"),
        ("claude", {".claude/settings.json": '{"env": {'}, "settings.json is not valid JSON"),
        ("claude", {".claude/settings.json": '{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}'}, "AWS_ACCESS_KEY_ID"),
        ("claude", {".claude.json": '{"env": {"CLAUDE_CODE_USE_VERTEX": "true"}}'}, "GOOGLE_APPLICATION"),
        ("codex", {".codex/config.toml": "model = "}, "config.toml is not valid TOML"),
    ],
)
async def test_an_open_choice_stops_the_task_and_doctor(kind, files, cause, tmp_path, operator, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-for-the-whole-account")
    write_files(operator, files)
    agent = never_started(kind)
    assert cause in await agent.diagnose()
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match=cause) as caught:
            await agent.turn(run, "Go")
    assert code_of(caught.value) == "SETUP_FAILED"


class Refusing(QuietHandler):
    def do_GET(self):
        self.reply(404)

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append(f"{self.path}\n{self.headers}")
        self.reply(400, [("content-type", "application/json")], b'{"message": "The cloud was asked"}')


@pytest.mark.parametrize(
    ("cloud", "variables", "sign"),
    [
        (
            "BEDROCK",
            {"AWS_BEARER_TOKEN_BEDROCK": "dummy-cloud-key", "AWS_REGION": "eu-west-1"},
            "dummy-cloud-key",
        ),
        ("FOUNDRY", {"ANTHROPIC_FOUNDRY_API_KEY": "dummy-cloud-key"}, "dummy-cloud-key"),
        (
            "VERTEX",
            {
                "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
                "CLOUD_ML_REGION": "europe-west1",
                "ANTHROPIC_VERTEX_PROJECT_ID": "p",
            },
            "/projects/p/locations/europe-west1/",
        ),
    ],
)
async def test_claude_goes_to_the_operators_cloud(
    cloud, variables, sign, tmp_path, operator, model, monkeypatch
):
    with LocalServer(Refusing) as server:
        server.seen = []
        usual = {"ANTHROPIC_API_KEY": "dummy-usual-key", "ANTHROPIC_BASE_URL": model.url}
        for name, value in (usual | variables).items():
            monkeypatch.setenv(name, value)
        env = {f"CLAUDE_CODE_USE_{cloud}": "1", f"ANTHROPIC_{cloud}_BASE_URL": server.url}
        write_files(operator / ".claude", {"settings.json": json.dumps({"env": env, "model": "sonnet"})})
        agent = create({"kind": "claude", "command": [need("claude")]})
        assert await agent.diagnose() is None
        assert cloud.title() in agent.model_choice()[0] and agent.model_url() == server.url
        async with attempt(tmp_path) as run:
            with pytest.raises(AttemptFailed, match="The cloud was asked"):
                await agent.turn(run, "Go")
    assert sign in server.seen[-1] and not model.requests


def test_a_clis_config_counts_for_more_than_a_stray_variable(operator, monkeypatch):
    ours = "http://127.0.0.1:81"
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:82")
    files = {
        ".claude/settings.json": json.dumps({"env": {"ANTHROPIC_BASE_URL": ours}}),
        ".codex/config.toml": 'profile = "p"\nprofiles.p.model_provider = "a"\n'
        f'model_providers.a.base_url = "{ours}"',
    }
    write_files(operator, files)
    assert [never_started(kind).model_url() for kind in ("claude", "codex")] == [ours, ours]


@pytest.mark.parametrize(
    ("kind", "files", "own"),
    [
        ("opencode", {"opencode.jsonc": choosing("private")}, {"model": "last/m"}),
        (
            "claude",
            {".claude/settings.json": '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}'},
            {"env": {"CLAUDE_CODE_USE_BEDROCK": "0"}},
        ),
    ],
)
async def test_a_repository_that_names_another_provider_is_refused(kind, files, own, tmp_path, operator):
    write_files(operator, RECENT)
    async with attempt(tmp_path) as run:
        write_files(run.access.cwd, files)
        with pytest.raises(AttemptFailed, match="chooses another provider") as caught:
            await never_started(kind).turn(run, "Go")
        assert code_of(caught.value) == "INVALID_TASK"
        with pytest.raises(AttemptFailed, match="before it finished"):
            await never_started(kind, **own).turn(run, "Go")
