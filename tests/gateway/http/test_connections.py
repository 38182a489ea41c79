"""What happens to a connection before and between requests."""

import asyncio
import signal
import socket

import pytest
from starlette.requests import Request
from starlette.responses import Response

from taskyard_gateway.http import connection
from taskyard_gateway.http.server import Server
from tests.gateway.http.support import connect, ok
from tests.support.waiting import eventually

POST = b"POST / HTTP/1.1\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n2;note=1\r\nab\r\n1\r\nc\r\n0\r\nTrailer: x\r\n\r\n"
UPGRADE = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"
LAST = POST + b"Connection: close\r\nContent-Length: 3\r\n\r\nend"


async def echo(scope, receive, send):
    if scope["path"] == "/slow":
        await asyncio.sleep(2.5 * connection.IDLE_SECONDS)
    body = b"unread" if scope["path"] == "/early" else await Request(scope, receive).body()
    await Response(b"<%s>" % body)(scope, receive, send)


@pytest.fixture
async def exchange():
    """Sends each piece, and gives all that the server says until it closes the connection."""
    listening = socket.create_server(("127.0.0.1", 0))
    server = Server(echo, listening, None)
    running = asyncio.create_task(server.run())

    async def send(*pieces):
        reader, writer = await asyncio.open_connection(*listening.getsockname())
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.001)
        try:
            return await asyncio.wait_for(reader.read(), 30)
        finally:
            writer.close()

    yield send
    await server.stop(5)
    await running


@pytest.mark.parametrize("piece", [1, 7, 10_000])
async def test_pipelined_requests_arrive_whole_however_they_are_cut(exchange, piece):
    sent = POST + CHUNKED + POST + UPGRADE + CHUNKED + POST + UPGRADE + b"Content-Length: 1\r\n\r\nd" + LAST
    answers = await exchange(*(sent[at : at + piece] for at in range(0, len(sent), piece)))
    assert [each.partition(b">")[0] for each in answers.split(b"<")[1:]] == [b"abc", b"abc", b"d", b"end"]


@pytest.mark.parametrize(
    "sent",
    [
        b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
        "GET /é HTTP/1.1\r\n\r\n".encode(),
        POST + b"Content-Length: 3\r\n" + CHUNKED,
        POST + b"Transfer-Encoding: gzip\r\n\r\nabc",
    ],
)
async def test_a_malformed_request_is_refused_in_json(exchange, sent):
    answer = await exchange(sent)
    assert answer.startswith(b"HTTP/1.1 400 ") and b'"INVALID_ARGUMENT"' in answer


async def test_a_silent_client_is_dropped_but_not_one_that_waits_for_its_answer(exchange, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.5)
    nothing, half_a_head, half_a_body, slow = await asyncio.gather(
        exchange(),
        exchange(POST),
        exchange(b"POST /early HTTP/1.1\r\nContent-Length: 9\r\n\r\n", b"a", b"b", b"c"),
        exchange(b"GET /slow HTTP/1.1\r\n\r\n"),
    )
    assert nothing == half_a_head == b""
    assert half_a_body.endswith(b"<unread>") and slow.endswith(b"<>")


async def test_a_draining_gateway_goes_on_serving(new_yard):
    yard = new_yard(drain_seconds=600).start()
    async with connect(yard.http_address, yard.token) as api:
        api.headers["connection"] = "close"
        ok(await api.get("/api/status"))
        yard.gateway.signal(signal.SIGTERM)

        async def unready():
            return (await api.get("/healthz")).status_code == 503

        await eventually(unready)
        for _ in range(5):  # uvicorn would have closed the port within a tenth of a second.
            await asyncio.sleep(0.1)
            ok(await api.get("/api/status"))
