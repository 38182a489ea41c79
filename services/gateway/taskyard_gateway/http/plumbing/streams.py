"""Answers that come in parts: following a stream across failovers, and server-sent events."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from google.protobuf.message import Message

from taskyard._support.concurrency import until_first_ends
from taskyard._transport.rpcs import advance, is_last, rpc_of
from taskyard.errors import TaskyardError
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.replies import SECURITY_HEADERS, error_json, frame
from taskyard_gateway.upstream.outage import Outage

SSE = "text/event-stream"

_KEEPALIVE_SECONDS = 15
_LAST_EVENT_SECONDS = 1
_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9._-]")


async def follow(exchange: Exchange, request: Message, take: Callable[[Any], Awaitable[object]]) -> None:
    """Give each response of a streaming RPC to `take`, once."""
    parse, handlers, outage, ended = rpc_of(request.DESCRIPTOR).parse, exchange.handlers, Outage(), False

    async def relay(encoded: bytes) -> None:
        nonlocal ended
        response = parse(encoded)
        # Advance the cursor before `take` redacts the response, and undo that if `take` is cancelled.
        before.CopyFrom(request)
        advance(request, response)
        try:
            await take(response)
        except asyncio.CancelledError:
            request.CopyFrom(before)
            raise
        ended = is_last(response)

    before = type(request)()
    while not ended:
        try:
            grant = handlers.access.authenticate(exchange.secret)
            return await handlers.stream(request, grant, exchange.secret, relay)
        except TaskyardError as error:
            if not exchange.streaming:
                raise
            await outage.wait_out(error)
    return None


async def begin(exchange: Exchange, media_type: str, headers: Mapping[str, str], status: int = 200) -> None:
    given = {"content-type": media_type, "x-accel-buffering": "no", **headers}
    raw = [*SECURITY_HEADERS, *((name.encode(), value.encode()) for name, value in given.items())]
    await exchange.send({"type": "http.response.start", "status": status, "headers": raw})
    exchange.streaming = True


def attachment(name: str) -> dict[str, str]:
    """The headers of a file that a browser will save, and not show or run."""
    name = name.rpartition("/")[2]
    plain = _UNSAFE_IN_NAME.sub("_", name)
    return {
        "content-disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}",
        "cross-origin-resource-policy": "same-origin",
    }


async def write(exchange: Exchange, data: bytes, more: bool = True) -> None:
    await exchange.send({"type": "http.response.body", "body": data, "more_body": more})


async def begin_events(exchange: Exchange, first: bytes = b"") -> None:
    await begin(exchange, SSE, {})
    await write(exchange, b"retry: 1000\n\n" + first)


async def send_events(exchange: Exchange, sending: Coroutine[Any, Any, None]) -> None:
    """Run `sending` with keepalives. Once the stream has begun, an error becomes its last event."""

    async def keep_alive() -> None:
        while True:
            await asyncio.sleep(_KEEPALIVE_SECONDS)
            if exchange.streaming:
                await write(exchange, b": keepalive\n\n")

    try:
        await exchange.while_connected(until_first_ends(sending, keep_alive()))
    except TaskyardError as error:
        if not exchange.streaming:
            raise
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_EVENT_SECONDS):
                await write(exchange, frame(error_json(exchange.explained(error)), event="error"), more=False)
    else:
        await write(exchange, b"", more=False)
