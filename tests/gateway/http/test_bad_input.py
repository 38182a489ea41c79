"""Each bad request gets a 4xx that names its cause, and stores nothing."""

import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection

from taskyard._transport.channels import split_address
from tests.gateway.http.support import ok, refusal

JSON = {"content-type": "application/json"}


def spec(payload):
    return b'{"executor": "echo", "payload": %s}' % payload


BODIES = [
    (b'{"prompt": "a",}', 400, "line 1, column"),
    (b"[]", 400, "must be an object"),
    (b"", 400, "empty"),
    (b'{"promt": "a"}', 400, "did you mean 'prompt'"),
    (b'{"prompt": "a", "prompt": "b"}', 400, "twice"),
    (b'{"prompt": "\xff"}', 400, "UTF-8"),
    (b'{"prompt": "\\ud800"}', 400, "surrogate"),
    (b'{"prompt": "a", "timeout": "10m"}', 400, '"600s"'),
    (spec(b'{"id": 9007199254740993}'), 400, "too large an integer"),
    (spec(b'{"n": NaN}'), 400, "finite"),
    (spec(b'{"a":' * 21 + b"1" + b"}" * 21), 400, "20 levels"),
    (spec(b"[" * 200_000), 400, "too deeply"),
    (spec(b'{"a": [' + b"0," * 3_000_000 + b"0]}"), 413, "values"),
    (b'{"executor": "echo", "prompt": "%s"}' % (b"," * 3_000_000), 400, "limit is 2,097,152"),
    (b" " * 9_000_000, 413, "8,388,608 bytes"),
]
QUERIES = {
    "stauts=failed": "did you mean 'status'",
    "status=lost": "TASK_STATUS_FAILED",
    "phase=lost": "TASK_PHASE_RUNNING",
    "phase=TASK_PHASE_UNSPECIFIED": "filter.phases",
    "page_size=many": "whole number",
    "page_size=1&page_size=2": "twice",
    "page_token=x": "page token",
    "label=team": "KEY=VALUE",
    "created_after=yesterday": "a time such as",
    "dead_letter=maybe": "true or false",
}


async def test_bad_bodies_and_queries(api):
    for body, status, words in BODIES:
        assert words in refusal(await api.post("/api/tasks", content=body, headers=JSON), status)["message"]
    for query, words in QUERIES.items():
        assert words in refusal(await api.get(f"/api/tasks?{query}"), 400)["message"]

    async def endless():
        for _ in range(9):
            yield b" " * 1_000_000

    refusal(await api.post("/api/tasks", content=endless(), headers=JSON), 413)
    assert "Content-Type" in refusal(await api.post("/api/tasks", data={"prompt": "a"}), 415)["message"]
    refusal(await api.post("/api/tasks", content=b"\x1f", headers={**JSON, "content-encoding": "gzip"}), 415)
    refusal(await api.post("/api/tasks/aaaaaaaa/cancel", json={"id": "bbbbbbbb"}), 400)
    refusal(await api.get("/api/events", headers={"last-event-id": "soon"}), 400)
    refusal(await api.get("/api/export?format=xml"), 400)
    assert ok(await api.get("/api/tasks"))["tasks"] == []


def test_a_client_that_sends_all_before_it_reads_gets_the_refusal(shared_yard):
    """As urllib does, which also asks for the connection to be closed."""
    for token, status in ((shared_yard.token, 413), ("wrong", 401)):
        headers = {**JSON, "Authorization": f"Bearer {token}", "Connection": "close"}
        with closing(HTTPConnection(shared_yard.http_address)) as connection:
            connection.request("POST", "/api/tasks", b" " * 30_000_000, headers)
            answer = connection.getresponse()
            assert (answer.status, list(json.load(answer))) == (status, ["error"])


async def test_json_as_editors_save_it(api):
    text = json.dumps({"executor": "echo", "prompt": "né"}, ensure_ascii=False, indent=1).replace(
        "\n", "\r\n"
    )
    for encoding in ("utf-8-sig", "utf-16"):
        headers = {"content-type": "Application/JSON; charset=UTF-8"}
        sent = await api.post("/api/tasks", content=text.encode(encoding), headers=headers)
        assert ok(sent, 201)["spec"]["prompt"] == "né"


async def test_what_comes_before_the_body(tenant, api):
    async def answer(request):
        reader, writer = await asyncio.open_connection(*split_address(tenant.yard.http_address))
        writer.write(request)
        try:
            return (await reader.readuntil(b"}\n")).decode()
        finally:
            writer.close()

    head = f"POST /api/tasks HTTP/1.1\r\nAuthorization: {api.headers['authorization']}\r\n".encode()
    assert '"INVALID_ARGUMENT"' in await answer(b"\x16\x03\x01 not HTTP\r\n\r\n")
    for ending in (b"", b"\r\n\r\n"):
        assert " 431 " in await answer(head + b"X-Filler: " + b"x" * 66_000 + ending)
    # Refused without waiting for a body.
    assert " 413 " in await answer(head + b"Content-Length: 99000000\r\nExpect: 100-continue\r\n\r\n")
    anonymous = await answer(b"POST /api/tasks HTTP/1.1\r\nContent-Length: 10\r\n\r\n")
    assert " 401 " in anonymous and "`Bearer`" in anonymous and "REDACTED" not in anonymous
    body = b'{"executor": "echo", "prompt": "from Java"}'
    upgrade = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nContent-Type: application/json\r\n"
    assert "from Java" in await answer(head + upgrade + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
