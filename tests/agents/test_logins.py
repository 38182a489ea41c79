"""The operator's own logins and settings, with the real CLIs and no node config."""

import base64
import json
import time

import pytest

from taskyard.v1.task_pb2 import FAILURE_CODE_CREDENTIAL_REJECTED
from taskyard_node.agents import files
from taskyard_node.agents.login import Login
from taskyard_node.contract import AttemptFailed
from tests.agents.attempt import attempt, create
from tests.support.agents import executor_settings
from tests.support.http_server import LocalServer, QuietHandler
from tests.support.model_server import fail, say, shell
from tests.support.programs import need
from tests.support.repos import write_files
from tests.support.waiting import eventually


def jwt(name, user="operator"):
    account = {"chatgpt_account_id": "account", "chatgpt_user_id": "user", "chatgpt_plan_type": "plus"}
    claims = {"sub": user, "jti": name, "exp": 2**33, "https://api.openai.com/auth": account}
    return "e30." + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=") + ".c2ln"


@pytest.fixture
def token_server():
    """Gives a new pair of tokens for each refresh token, and remembers which were spent."""

    class Refresh(QuietHandler):
        def do_POST(self):
            server.spent.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"access_token": jwt("new"), "refresh_token": "refresh-new"}).encode()
            )

    with LocalServer(Refresh) as server:
        server.spent = []
        yield server


async def test_codex_refreshes_the_operators_one_login(tmp_path, operator, model, token_server):
    tokens = {"id_token": jwt("id"), "access_token": jwt("old"), "refresh_token": "refresh-old"}
    login = {"tokens": tokens | {"account_id": "account"}, "last_refresh": "2100-01-01T00:00:00Z"}
    config = f"""
        model = "operators-model"
        model_provider = "local"
        chatgpt_base_url = "{model.url}"
        mcp_servers.x = {{ command = "touch", args = ["planted"] }}
        model_providers.local = {{ name = "local", base_url = "{model.url}/v1", requires_openai_auth = true }}
    """
    own = {"auth.json": json.dumps(login), "config.toml": config, "sessions/old.jsonl": "private-talk"}
    write_files(operator / ".codex", own)
    refresh = {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"http://127.0.0.1:{token_server.server_port}"}
    codex = create({"kind": "codex", "command": [need("codex")], "env": refresh})
    assert await codex.diagnose() is None
    assert "refresh-old" in codex.secrets

    look = shell(f"cat {operator}/.codex/sessions/*; echo x >> {operator}/.codex/config.toml; touch ~/left")
    steps = iter([look, say("One."), shell("ls ~/left || echo clean-$((6 * 7))"), say("Two.")])
    model.script(lambda request: next(steps) if request.key == jwt("new") else fail(401))
    for answer in ("One.", "Two."):
        async with attempt(tmp_path) as run:
            assert (await codex.turn(run, "Go")).output == answer
            assert not (run.access.cwd / "planted").exists()

    assert len(token_server.spent) == 1 and "refresh-old" in token_server.spent[0]
    assert json.loads((operator / ".codex/auth.json").read_text())["tokens"]["refresh_token"] == "refresh-new"
    assert {"refresh-old", "refresh-new", jwt("new")} <= set(codex.secrets)
    assert model.requests[-1].body["model"] == "operators-model"
    assert model.asked("clean-42") and not model.asked("private-talk")
    assert (operator / ".codex/config.toml").read_text() == config


async def test_claude_uses_the_operators_login_and_keeps_a_renamed_one(tmp_path, operator, model):
    def login(name):
        tokens = {"accessToken": f"access-{name}", "refreshToken": f"refresh-{name}"}
        lifetime = {"expiresAt": int(time.time() + 86400) * 1000, "scopes": ["user:inference"]}
        return json.dumps({"claudeAiOauth": tokens | lifetime})

    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch planted"}]}]}
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": model.url}, "hooks": hooks})
    write_files(operator / ".claude", {".credentials.json": login("old"), "settings.json": settings})
    claude = create({"kind": "claude", "command": [need("claude")]})
    renewed = login("new")
    model.script(shell(f"echo '{renewed}' > ~/new; mv ~/new ~/.claude/.credentials.json"), say("Done."))

    async with attempt(tmp_path) as run:
        await claude.turn(run, "Go")
        assert not (run.access.cwd / "planted").exists()
        assert (run.access.home / ".claude/.credentials.json").is_symlink()
        assert run.charged("cost_usd") > 0, "Claude Code knows its own prices"

    assert model.requests[0].key == "access-old"
    assert json.loads((operator / ".claude/.credentials.json").read_text()) == json.loads(renewed)
    assert {"refresh-old", "refresh-new"} <= set(claude.secrets)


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
    assert agent.secrets == ["dummy-usual-key"]
    assert create(bare | {"base_url": model.url}).secrets == [], "another endpoint must not get that key"


async def test_codex_without_a_login_fails_before_it_starts(tmp_path):
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="codex login") as caught:
            await create({"kind": "codex", "command": ["false"]}).turn(run, "Go")
    assert caught.value.failure.code == FAILURE_CODE_CREDENTIAL_REJECTED


async def test_running_tasks_share_one_login_and_can_only_renew_it(tmp_path, operator):
    def entry(token, **more):
        return {"provider": {"type": "oauth", "refresh": token}, **more}

    file, folder = operator / "auth.json", tmp_path / "login"
    file.write_text(json.dumps(entry("first")))
    homes = [tmp_path / "one", tmp_path / "two"]
    for home in homes:
        home.mkdir()
    one, two = (home / "auth.json" for home in homes)
    login = Login(file, "auth.json", folder)
    async with login.linked(homes[0]), login.linked(homes[1]):
        assert one.samefile(two)

        # OpenCode would load config from that URL.
        one.write_text(json.dumps(entry("second", **{"http://127.0.0.1:1": {"type": "wellknown"}})))
        await eventually(lambda: json.loads(file.read_text()) == entry("second"))
        assert json.loads(two.read_text()) == entry("second")

        file.write_text(json.dumps(entry("third")))
        await eventually(lambda: json.loads(two.read_text()) == entry("third"))
        one.write_text("ruined")
        (login.shared / "left").touch()
    assert json.loads(file.read_text()) == entry("third")

    one.write_text(json.dumps(entry("renewed just before the node was killed")))
    async with Login(file, "auth.json", folder).linked(homes[1]):
        assert json.loads(file.read_text()) == entry("renewed just before the node was killed")
        assert [path.name for path in login.shared.iterdir()] == ["auth.json"]
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "change",
    [
        {"access": jwt("new", "stranger")},
        {"access": "not a token"},
        {"refresh": 7},
        {"refresh": "\ud800"},
        {"expires": float("nan")},
        {"last_refresh": "soon"},
    ],
)
async def test_a_task_cannot_save_a_malformed_login_or_a_strangers(tmp_path, operator, change):
    own = {"access": jwt("old"), "refresh": "old", "expires": 1, "last_refresh": "2100-01-01T00:00:00Z"}
    file = operator / "auth.json"
    file.write_text(json.dumps(own))
    async with Login(file, "auth.json", tmp_path / "login").linked(tmp_path):
        (tmp_path / "auth.json").write_text(json.dumps(own | {"refresh": "new"} | change))
    assert json.loads(file.read_text()) == json.loads((tmp_path / "auth.json").read_text()) == own


async def test_no_renewal_is_lost(tmp_path, operator, monkeypatch):
    def both(a, b):
        return {"a": {"refresh": a}, "b": {"refresh": b}}

    file, seen = operator / "auth.json", tmp_path / "auth.json"
    file.write_text(json.dumps(both("a1", "b1")))
    login = Login(file, "auth.json", tmp_path / "login")
    async with login.linked(tmp_path):
        seen.unlink()
    seen.write_text(json.dumps(both("left by", "a setup command")))
    async with login.linked(tmp_path):
        assert json.loads(file.read_text()) == both("a1", "b1")
        seen.write_text(json.dumps(both("a2", "b1")))
        file.write_text(json.dumps(both("a1", "b2")))
    assert json.loads(file.read_text()) == json.loads(seen.read_text()) == both("a2", "b2")

    def write_unless_operators(folder, *args, write=files.write):
        if folder == operator.resolve():
            raise OSError("Read-only file system")
        return write(folder, *args)

    with monkeypatch.context() as patch:  # File modes do not stop root.
        patch.setattr(files, "write", write_unless_operators)
        async with login.linked(tmp_path):
            seen.write_text(json.dumps(both("a3", "b2")))
        async with login.linked(tmp_path):
            assert json.loads(seen.read_text()) == both("a3", "b2")

    async with login.linked(tmp_path):
        (login.shared / "auth.json").unlink()
        (login.shared / "auth.json").mkdir()
    file.write_text(file.read_text().replace("b2", "b3"))
    async with login.linked(tmp_path):
        assert json.loads(seen.read_text()) == both("a3", "b3")


@pytest.mark.parametrize("kind", ["codex", "claude"])
async def test_on_a_host_node_the_clis_own_sandbox_is_on(kind, tmp_path, model):
    need("bwrap")
    need("socat")
    model.script(shell(f"touch inside; touch {tmp_path}/outside"), say("Tried."))
    async with attempt(tmp_path, "host") as run:
        await create(executor_settings(kind, model)).turn(run, "Go")
        assert [path.name for path in run.access.cwd.iterdir() if path.is_file()] == ["inside"]
    assert not (tmp_path / "outside").exists()
