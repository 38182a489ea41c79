"""With no endpoint named, the node takes each CLI's calls to where the CLI itself would.

A proxy on loopback forwards nothing, and answers as the providers.
"""

import json
import ssl

import pytest

from taskyard_node.contract import AttemptFailed
from taskyard_node.sandbox.network.gates import Narrow
from tests.node.agents.attempt import attempt, create
from tests.node.agents.test_keys import dump_of
from tests.support.agents import API_KEY, OPENCODE_OFFLINE
from tests.support.git_server import issue_certificates
from tests.support.model_server import Handler, say
from tests.support.programs import need

PLAN = "chatgpt.com/backend-api/codex/responses"
ANTHROPIC = "api.anthropic.com/v1/messages"
OWN = {
    "codex": {"model": "m", "settings": {"features": {"enable_request_compression": False}}},
    "claude": {},
    "opencode": {
        "model": "openai/gpt-5.5",
        "env": OPENCODE_OFFLINE | {"OPENCODE_DISABLE_DEFAULT_PLUGINS": "0"},
    },
}


class AsProviders(Handler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as inner:
            AsProviders(inner, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        self.send(401 if "placeholder" in str(self.headers) else 404, "{}")

    def do_POST(self):
        self.server.called.add(self.headers["host"] + self.path.partition("?")[0])
        self.path = self.path.replace("/backend-api/codex", "/v1")
        super().do_POST()


@pytest.fixture(autouse=True)
def as_providers(tmp_path, model, provider, monkeypatch):
    authority = issue_certificates(tmp_path, "DNS:api.openai.com,DNS:chatgpt.com,DNS:api.anthropic.com")
    model.tls, model.called = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), set()
    model.tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    model.RequestHandlerClass = AsProviders
    monkeypatch.setenv("https_proxy", model.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(authority))


@pytest.mark.parametrize(
    ("kind", "variable", "place"),
    [
        ("codex", "OPENAI_API_KEY", "api.openai.com/v1/responses"),
        ("codex", None, PLAN),
        ("claude", "ANTHROPIC_API_KEY", ANTHROPIC),
        ("claude", "CLAUDE_CODE_OAUTH_TOKEN", ANTHROPIC),
        ("claude", None, ANTHROPIC),
        ("opencode", "OPENAI_API_KEY", "api.openai.com/v1/responses"),
        ("opencode", None, PLAN),
    ],
)
async def test_a_call_goes_to_the_usual_host(
    kind, variable, place, tmp_path, operator, model, provider, monkeypatch
):
    if variable:
        monkeypatch.setenv(variable, API_KEY)
    else:
        provider.log_in(kind, operator)
    agent, refusals = create({"kind": kind, "command": [need(kind)], **OWN[kind]}), []
    assert agent.model_hosts() == [], "a task could send data there with a key of its own"
    dump = await dump_of(agent, model, tmp_path, Narrow(refusals.append, ""))
    key = API_KEY if variable else provider.access_tokens[0]
    assert key not in dump and "single-use" not in dump
    assert model.called == {place} and not refusals
    exposed = create({"kind": kind, "expose_key": True, **OWN[kind]})
    assert f"{place.partition('/')[0]}:443" in exposed.model_hosts()
    assert {each.key for each in model.requests} == {key}


async def test_an_organizations_policy_for_claude_still_holds(tmp_path, operator, model, provider):
    file = provider.log_in("claude", operator)
    policy = {"permissions": {"disableBypassPermissionsMode": "disable"}}
    file.with_name("remote-settings.json").write_text(json.dumps(policy))
    model.script(say("Hello."))
    async with attempt(tmp_path, gate=Narrow(print, "")) as run:
        with pytest.raises(AttemptFailed, match="not bypassPermissions"):
            await create({"kind": "claude", "command": [need("claude")]}).turn(run, "Go")
