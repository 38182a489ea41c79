"""Messages and errors as HTTP shows them."""

import asyncio
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import TypeVar

from google.protobuf.message import Message
from starlette.responses import Response

from taskyard._support.limits import KIB
from taskyard._support.protojson import to_json
from taskyard.errors import Code, TaskyardError
from taskyard.redaction import RedactedJson, guesser
from taskyard.v1.http_pb2 import ErrorBody, ErrorDetail

T = TypeVar("T")

JSON, BINARY = "application/json", "application/octet-stream"
# Whatever an answer holds, a browser that opens it runs nothing, and no cache keeps it.
SECURITY_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; frame-ancestors 'none'; sandbox"),
]

_STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.FAILED_PRECONDITION: 409,
    Code.ABORTED: 409,
    Code.OUT_OF_RANGE: 413,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.CANCELLED: 503,
    Code.DEADLINE_EXCEEDED: 504,
}
_INLINE_BYTES = 32 * KIB
_json_threads = ThreadPoolExecutor(2, "json")
redacted_json = RedactedJson()


class HttpError(TaskyardError):
    """A refusal for which HTTP has a status of its own."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(Code.INVALID_ARGUMENT, message, reason=HTTPStatus(status).name)
        self.status, self.headers = status, dict(headers or {})


async def offload(size: int, work: Callable[[], T]) -> T:
    """Large JSON is read and written in a thread, so that heartbeats do not wait behind it."""
    if size <= _INLINE_BYTES:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_json_threads, work)


def json_response(text: str, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    response = Response(text + "\n", status, headers, JSON)
    response.raw_headers += SECURITY_HEADERS
    return response


async def reply(message: Message, status: int = 200) -> Response:
    text = await offload(message.ByteSize(), lambda: redacted_json(message))
    return json_response(text, status)


def error_json(error: TaskyardError) -> str:
    metadata = {name: guesser.text(value) for name, value in error.metadata.items()}
    message = guesser.text(error.message)
    return to_json(
        ErrorBody(
            error=ErrorDetail(code=error.code.name, reason=error.reason, message=message, metadata=metadata)
        )
    )


def error_response(error: TaskyardError) -> Response:
    status, headers = _STATUS.get(error.code, 500), {}
    if isinstance(error, HttpError):
        status, headers = error.status, error.headers
    if status == 401:
        headers["WWW-Authenticate"] = 'Bearer realm="taskyard"'
    if status in (429, 503):
        headers["Retry-After"] = str(max(1, math.ceil(error.retry_after or 0)))
    return json_response(error_json(error), status, headers)


def frame(data: str, id: object = None, event: str = "") -> bytes:
    """A server-sent event. `data` is JSON on one line."""
    head = (f"event: {event}\n" if event else "") + ("" if id is None else f"id: {id}\n")
    return f"{head}data: {data}\n\n".encode()
