"""Reading a request's body within the limits."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any

from starlette.requests import ClientDisconnect, Request

from taskyard._support.protojson import loads
from taskyard.errors import quoted
from taskyard_gateway.http.plumbing.replies import JSON, HttpError

# About what fits in one task. Bytes alone would let in millions, at microseconds each.
_MAX_VALUES = 500_000
_SILENCE_SECONDS = 30
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


async def chunks(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    headers, size, more = request.headers, 0, True
    if headers.get("content-encoding", "identity") != "identity":
        raise HttpError(415, "The body is compressed: send it as it is")
    _check_size(int(headers.get("content-length", 0)), max_bytes)
    while more:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                message = await request.receive()
        except TimeoutError:
            problem = f"Nothing more of the body came for {_SILENCE_SECONDS} s: check Content-Length"
            raise HttpError(408, problem, {"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        size, more = size + len(message["body"]), message["more_body"]
        _check_size(size, max_bytes)
        yield message["body"]


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise HttpError(413, f"The body is over this route's limit of {max_bytes:,} bytes: send less")


async def json_bytes(request: Request, max_bytes: int) -> bytes:
    body = b"".join([chunk async for chunk in chunks(request, max_bytes)])
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if body and media_type != JSON:
        sent = f"The body is sent as {quoted(media_type)}" if media_type else "The body has no Content-Type"
        raise HttpError(415, f"{sent}: send JSON with `Content-Type: {JSON}`")
    return body


def parse(body: bytes) -> Any:
    """No body is the same as an empty object."""
    if len(body) > _MAX_VALUES and _count_values(body) > _MAX_VALUES:
        outside_strings, strings = _STRING.subn(b"", body, count=2 * _MAX_VALUES)
        if strings == 2 * _MAX_VALUES or _count_values(outside_strings) > _MAX_VALUES:
            raise HttpError(413, f"The JSON holds over {_MAX_VALUES:,} values: send less at a time")
    return loads(body) if body else {}


def _count_values(text: bytes) -> int:
    return sum(map(text.count, (b",", b"[", b"{")))
