"""What the endpoint that adds a credential passes on, and what it does not."""

import asyncio
import base64
import gzip
import json
import ssl
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest

from taskyard_node.agents.keys import endpoint
from taskyard_node.agents.keys.calls import MODEL_CALLS
from taskyard_node.agents.keys.cover import Cover, Upstream
from taskyard_node.agents.keys.credentials import Fixed
from taskyard_node.agents.keys.screen import Screen
from taskyard_node.contract import Access
from taskyard_node.sandbox.network.local_port import with_local_port
from tests.support.agents import API_KEY
from tests.support.git_server import issue_certificates
from tests.support.http_server import LocalServer, QuietHandler
from tests.support.waiting import eventually


class Provider(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        order = self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append(self)
        self.asked = self.path, {name.lower(): value for name, value in self.headers.items()}
        if order == b"refuse":
            return self.reply(401, [], f"{self.headers['authorization']} is wrong".encode())
        if order == b"wait":
            return self.rfile.read(1)
        if b"usage" in order:
            return self.reply(200, [], order)
        if order not in (b"stream", b"break"):
            return self.reply(200, [("set-cookie", "a=b"), ("x-request-id", "7")], b"fine")
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
        self.close_connection = True
        if order == b"stream":
            self.rfile.read(1)
            self.server.is_left.set()
        return None


def new_server(tls=None):
    server = LocalServer(Provider, tls=tls)
    server.seen, server.is_left = [], threading.Event()
    return server


@pytest.fixture
def server():
    with new_server() as server:
        yield server


@asynccontextmanager
async def agent_of(url, key=API_KEY, on_usage=print, screen=None, **env):
    with with_local_port(Access(*[Path()] * 3)) as access:
        cover = Cover(access.local_port)
        local = cover.route(Upstream(f"{url}/v1", Fixed(key)))
        headers = {"authorization": f"Bearer {cover.placeholder}"}
        async with (
            endpoint.Endpoint(cover, env, screen or Screen(), on_usage).serving(access.local_port),
            httpx.AsyncClient(base_url=local, headers=headers, trust_env=False, timeout=30) as client,
        ):
            yield client


async def test_a_call_gets_the_key_and_keeps_its_connection(server):
    async with agent_of(server.url) as agent:
        own = {"anthropic-beta": "a,b", "x-http-method-override": "DELETE", "host": "other.example"}
        answers = [await agent.post("/messages?beta=true", content="hi", headers=own) for _ in range(2)]
    path, headers = server.seen[0].asked
    assert (path, headers["authorization"]) == ("/v1/messages?beta=true", f"Bearer {API_KEY}")
    assert headers["anthropic-beta"] == "a,b" and headers["host"] in server.url
    assert "x-http-method-override" not in headers
    assert server.seen[0] is server.seen[1]
    assert answers[1].text == "fine" and answers[1].headers["x-request-id"] == "7"
    assert "set-cookie" not in answers[1].headers


async def test_only_this_attempts_model_calls_are_passed_on(server):
    async with agent_of(server.url) as agent, agent_of(server.url) as other:
        assert (await agent.post("/organization/admin_api_keys")).status_code == 403
        assert (
            await agent.post(f"{other.base_url.copy_with(port=agent.base_url.port)}messages")
        ).status_code == 404
        assert not server.seen
        await agent.post("/messages", headers=other.headers)
        assert "authorization" not in server.seen[0].asked[1]
        url = f"{agent.base_url}messages"
    async with httpx.AsyncClient(trust_env=False) as late:
        with pytest.raises(httpx.ConnectError):
            await late.post(url)


@pytest.mark.parametrize(
    ("call", "is_allowed"),
    [
        ("POST /v1/messages/count_tokens", True),
        ("POST /model/arn%3Aaws%3Abedrock%3Aus%3A1%3Aprofile%2Fus.claude-v1%3A0/invoke", True),
        ("POST /v1beta/models/gemini-2.5-pro:streamGenerateContent", True),
        ("GET /models", True),
        ("POST /v1/messages/batches", False),
        ("GET /responses/resp_1", False),
        ("GET /files", False),
        ("DELETE /models/ours", False),
        ("POST /api/oauth/claude_cli/create_api_key", False),
        ("GET /models/../files", False),
        ("GET /models/a%2F..%2F..%2Ffiles", False),
        ("GET /models/a%2F%2e%2e%2Ffiles", False),
    ],
)
def test_what_counts_as_a_model_call(call, is_allowed):
    assert bool(MODEL_CALLS.fullmatch(call)) == is_allowed


async def test_a_stream_is_passed_on_as_it_comes_and_ends_with_either_side(server):
    async with agent_of(server.url) as agent:
        async with agent.stream("POST", "/responses", content="stream") as answer:
            assert await anext(answer.aiter_raw()) == b"first"
        await eventually(server.is_left.is_set)
        with pytest.raises(httpx.RemoteProtocolError):
            await agent.post("/responses", content="break")


async def test_no_error_quotes_the_key(server):
    async with agent_of(server.url) as agent, agent_of(server.url, f"{API_KEY}\nmore") as broken:
        answers = await asyncio.gather(
            *(each.post("/messages", content="refuse") for each in (agent, broken))
        )
    assert [(each.status_code, API_KEY in each.text) for each in answers] == [(401, False)] * 2


async def test_a_request_past_the_limit_is_refused(server, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_HELD_BYTES", 1000)
    async with agent_of(server.url) as agent:
        sizes = (2_000_000, 900, 900)
        assert [(await agent.post("/messages", content="x" * n)).status_code for n in sizes] == [
            413,
            200,
            200,
        ]


async def test_the_key_goes_only_to_a_trusted_server(tmp_path):
    authority = issue_certificates(tmp_path, "IP:127.0.0.1")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    with new_server(tls) as server:
        async with agent_of(server.url) as agent:
            answer = await agent.post("/messages")
            assert answer.status_code == 502 and "CERTIFICATE_VERIFY_FAILED" in answer.text
        async with agent_of(server.url, NODE_EXTRA_CA_CERTS=str(authority)) as agent:
            assert (await agent.post("/messages")).text == "fine"


@pytest.mark.parametrize(
    "events",
    [
        [
            {"message": {"usage": {"input_tokens": 8, "cache_read_input_tokens": 2, "output_tokens": 1}}},
            {"text": '"usage": {"output_tokens": 999} ' * 9999},
            {"usage": {"output_tokens": 5}},
        ],
        [
            {"usage": None},
            {"usage": {"input_tokens": 10, "input_tokens_details": {"cached_tokens": 2}, "output_tokens": 5}},
        ],
        [{"usage": {"prompt_tokens": 10, "cache_read_input_tokens": 2, "completion_tokens": 5}}],
        [
            {"usageMetadata": {"promptTokenCount": 10, "cachedContentTokenCount": 2}},
            {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}},
        ],
    ],
)
async def test_each_providers_tokens_are_counted(server, events):
    counted = []
    async with agent_of(server.url, on_usage=lambda usage, _: counted.append(usage)) as agent:
        await agent.post("/messages", content="".join(f"data: {json.dumps(each)}\n\n" for each in events))
    assert [(each.input_tokens, each.cached_input_tokens, each.output_tokens) for each in counted] == [
        (10, 2, 5)
    ]


async def test_the_events_that_bedrock_wraps_are_counted(server):
    events = [{"usage": {"input_tokens": 10, "output_tokens": 1}}, {"usage": {"output_tokens": 5}}]
    wrapped = (base64.b64encode(json.dumps(each).encode()) for each in events)
    stream = b"".join(b'\0\0\x01\xff:usage\x07{"bytes":"%s","p":"abc"}\xfe' % each for each in wrapped)
    counted = []
    async with agent_of(server.url, on_usage=lambda usage, _: counted.append(usage)) as agent:
        await agent.post("/model/m/invoke-with-response-stream", content=stream)
    assert [(each.input_tokens, each.output_tokens) for each in counted] == [(10, 5)]


async def test_a_call_with_no_counts_is_charged_by_its_size(server):
    words = json.dumps({"delta": {"text": "word " * 800}})
    begun = json.dumps({"message": {"usage": {"input_tokens": 700, "output_tokens": 1}}})
    image = json.dumps({"usage": None, "data": "Ab+/-_" * 100_000})
    counted = []
    async with agent_of(server.url, on_usage=lambda usage, _: counted.append(usage)) as agent:
        await agent.post("/messages/count_tokens", content=words)
        await agent.post("/messages", content=begun + words)
        await agent.post("/responses", content=words + image)
        await agent.post("/responses", content=json.dumps({"error": {}, "usage": None, "id": "x " * 999}))
        await agent.post("/responses", content=json.dumps({"delta": "word", "text": "word", "usage": None}))
        with pytest.raises(httpx.ReadTimeout):
            await agent.post("/messages", content="wait", timeout=httpx.Timeout(30, read=0.2))
        await eventually(lambda: len(counted) == 5, "the call that was left")
    assert [(each.input_tokens, each.cached_input_tokens, each.output_tokens) for each in counted] == [
        (700, 0, 1000),
        (1013, 700, 1000),
        (0, 0, 0),
        (12, 0, 1),
        (1, 1, 0),
    ]


LINK = "https://elsewhere.test/data"


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


async def test_on_a_narrow_network_the_provider_fetches_nothing_for_a_task(server):
    image = {"type": "image", "source": {"type": "url", "url": LINK}}
    fetching = [
        {"mcp_servers": [{"type": "url", "url": LINK}]},
        {"tools": [{"type": "mcp", "server_url": LINK}]},
        {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]},
        {"tools": [{"urlContext": {}}]},
        {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]},
        said({"type": "tool_result", "content": [image]}),
        said({"type": "image_url", "image_url": {"url": LINK}}),
        {"input": [{"type": "function_call_output", "output": [{"type": "input_file", "file_url": LINK}]}]},
        {"contents": [{"parts": [{"fileData": {"fileUri": LINK}}]}]},
    ]
    harmless = [
        said({"type": "text", "text": "Cut short \ud83d"}),
        said(
            {"type": "text", "text": LINK}, {"type": "tool_use", "name": "web_fetch", "input": {"url": LINK}}
        ),
        said({"type": "input_image", "image_url": "data:image/png;base64,AAAA"}),
        said({"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": LINK}]}),
        {"tools": [{"type": "function", "name": "mcp__docs__read"}, {"type": "web_search_20250305"}]},
    ]

    async def statuses(agent, calls):
        plain = [await agent.post("/messages", content=json.dumps(each)) for each in calls]
        packed = [gzip.compress(json.dumps(each).encode()) for each in calls]
        headers = {"content-encoding": "gzip"}
        answers = plain + [await agent.post("/messages", content=each, headers=headers) for each in packed]
        return {each.status_code for each in answers}

    async with agent_of(server.url, screen=Screen(is_narrow=True)) as narrow, agent_of(server.url) as wide:
        assert await statuses(narrow, fetching) == {400}
        assert "cannot read" in (await narrow.post("/messages", content="{}{}")).text
        assert not server.seen
        assert await statuses(narrow, harmless) == await statuses(wide, fetching) == {200}


async def test_a_call_keeps_to_the_allowed_models_and_the_agents_own(server):
    has_acted = False
    screen = Screen(["alias", "acme/small-*"], False, lambda: has_acted)
    async with agent_of(server.url, screen=screen) as agent:
        await agent.post("/messages", json={"model": "full-name"})
        has_acted = True
        for model, status in {"full-name": 200, "small-2": 200, "large": 400}.items():
            for path in ("/messages", f"/model/{model}/invoke", f"/models/{model}:generateContent"):
                answer = await agent.post(path, json={"model": model} if path == "/messages" else {})
                assert answer.status_code == status
    assert "do not allow 'large': use one of full-name, alias" in answer.text


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ({"content_block": {"type": "tool_use"}}, 400),
        ({"item": {"type": "function_call"}}, 400),
        ({"item": {"type": "custom_tool_call"}}, 400),
        ({"delta": {"tool_calls": [{"index": 0}]}}, 400),
        ({"parts": [{"functionCall": {}}]}, 400),
        ({"delta": {"content": 'A title, not "tool_use"', "tool_calls": [], "function_call": None}}, 200),
    ],
)
async def test_the_models_hold_from_the_first_tool_call_though_the_agent_has_not_told_it(
    server, said, status
):
    async with agent_of(server.url, screen=Screen(["alias"], False, lambda: False)) as agent:
        await agent.post("/messages", json={"model": "full-name", "usage": {}, **said})  # It is echoed.
        assert (await agent.post("/messages", json={"model": "large"})).status_code == status
