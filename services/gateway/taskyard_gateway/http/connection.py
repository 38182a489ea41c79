"""What uvicorn has no setting for: a limit on headers, a timeout for silent clients, and errors as JSON.

uvicorn takes any asyncio protocol as its `http` option. This one parses each request first, and writes the
valid ones on to uvicorn's stock protocol, which it uses only as an asyncio protocol.
"""

import asyncio
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any, cast

import httptools
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from taskyard._support.limits import KIB
from taskyard_gateway.http.plumbing.replies import HttpError, error_response

# Longer than a load balancer's usual 60 s, so that it is never the one to be surprised by a close.
IDLE_SECONDS = 75
_MAX_HEAD_BYTES = 64 * KIB

# A request's task inherits this from the connection that started it.
CONNECTION: ContextVar["Connection"] = ContextVar("connection")


class Connection(asyncio.Protocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._inner = AutoHTTPProtocol(*arguments, **options)
        self._loop = asyncio.get_running_loop()
        self._requests = _RequestFilter()
        self._open_requests = 0
        self._active_at = self._loop.time()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._inner.connection_made(transport)
        self._idle_timer = self._loop.call_later(IDLE_SECONDS, self._close_if_idle)

    def data_received(self, data: bytes) -> None:
        self._active_at = self._loop.time()
        try:
            valid = self._requests.feed(data)
        except HttpError as error:
            self._refuse(error)
            return
        if valid:
            token = CONNECTION.set(self)
            self._inner.data_received(valid)
            CONNECTION.reset(token)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        self._requests.close()
        self._inner.connection_lost(exc)

    def request_began(self) -> None:
        self._open_requests += 1

    def request_ended(self) -> None:
        self._open_requests -= 1
        self._active_at = self._loop.time()

    def _close_if_idle(self) -> None:
        """uvicorn times only the pause after a response, not a request that stalls or never comes."""
        left = IDLE_SECONDS if self._open_requests else self._active_at + IDLE_SECONDS - self._loop.time()
        if left > 0:
            self._idle_timer = self._loop.call_later(left, self._close_if_idle)
        else:
            self._transport.close()

    def _refuse(self, error: HttpError) -> None:
        response, status = error_response(error), HTTPStatus(error.status)
        lines = _header_lines([*response.raw_headers, (b"connection", b"close")])
        self._transport.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() + lines + response.body)
        self._transport.close()


class _RequestFilter:
    """Takes a client's bytes, and gives back those of its valid requests. httptools calls the `on_*`."""

    _headers: list[tuple[bytes, bytes]]

    def __init__(self) -> None:
        self._output: list[bytes] = []
        self._head_bytes = 0
        self._start_parser()

    def _start_parser(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        # What follows a request with `Connection: close` is ignored, so that the request is still answered.
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def feed(self, data: bytes) -> bytes:
        # The parser buffers a header until its end, so one that never ends is counted here.
        self._head_bytes += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                if isinstance(error.__context__, HttpError):
                    raise error.__context__ from None
                message = "This is not a valid HTTP/1.1 request: check the URL and the client"
                raise HttpError(400, message) from None
        _check_head_size(self._head_bytes)
        output, self._output = self._output, []
        return b"".join(output)

    def close(self) -> None:
        del self._parser  # It refers back to this object.

    def _without_upgrade(self) -> bytes:
        """Java's client and `curl --http2` offer HTTP/2, and the parser then skips the request's body.
        So the request is parsed again without the offer."""
        self._headers = [(name, value) for name, value in self._headers if name.lower() != b"upgrade"]
        head = self._head()
        self._start_parser()
        return head

    def _head(self) -> bytes:
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        return b"%s %s HTTP/%s\r\n%s" % (method, self._url, version, _header_lines(self._headers))

    def on_message_begin(self) -> None:
        self._url = b""
        self._headers = []
        self._chunked = False

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))
        if name.lower() == b"transfer-encoding" and b"chunked" in value.lower():
            self._chunked = True

    def on_headers_complete(self) -> None:
        if self._parser.get_method() == b"CONNECT":
            raise HttpError(400, "The gateway is not a proxy: call it directly")
        _check_head_size(len(head := self._head()))
        self._head_bytes = 0
        httptools.parse_url(self._url).path.decode("ascii")  # Or uvicorn would refuse it, in plain text.
        if not self._parser.should_upgrade():
            self._output.append(head)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._output.append(b"%x\r\n%s\r\n" % (len(body), body) if self._chunked else body)

    def on_message_complete(self) -> None:
        if self._chunked and not self._parser.should_upgrade():
            self._output.append(b"0\r\n\r\n")


def _check_head_size(size: int) -> None:
    if size > _MAX_HEAD_BYTES:
        raise HttpError(431, f"The headers are over {_MAX_HEAD_BYTES:,} bytes: send fewer")


def _header_lines(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%s: %s\r\n" % header for header in headers]) + b"\r\n"
