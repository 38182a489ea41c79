"""uvicorn as a guest in the gateway's event loop, with limits on what comes before a request's body."""

import asyncio
import logging
import socket
import ssl
from contextlib import suppress
from functools import partial

import httptools
import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.lifespan.off import LifespanOff
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from taskyard._support.limits import KIB
from taskyard_gateway.http.replies import Refused, error_response

_MOST_HEAD_BYTES = 64 * KIB
# Longer than a load balancer's usual 60 s, so that it is never the one to be surprised by a close.
_IDLE_SECONDS = 75
_LINGER_SECONDS = 10


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, tls: ssl.SSLContext | None) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        config.load()
        config.ssl = tls
        # The app logs its own faults. What is left is clients' mistakes and streams cut on purpose.
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        super().__init__(config)
        self.lifespan, self.servers = LifespanOff(config), []

    async def run_on(self, listening: socket.socket) -> None:
        """Until cancelled. uvicorn's own loop would take the signals, and wake ten times a second."""
        await self.startup([listening])
        while True:
            await self.on_tick(0)  # For the Date header.
            await asyncio.sleep(1)

    async def stop(self, grace: float) -> None:
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self.server_state.tasks:
                    await asyncio.sleep(0.01)
            async with asyncio.timeout(1):  # For the last answers to leave.
                while self.server_state.connections:
                    await asyncio.sleep(0.01)


async def _serve_last(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """A close with the body unread is a reset, which costs a client that is still sending its answer."""
    unread = True

    async def read() -> Message:
        nonlocal unread
        message = await receive()
        unread = message.get("more_body", False)
        return message

    async def write(message: Message) -> None:
        if message["type"] == "http.response.body" and not message.get("more_body"):
            await send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while unread:
                        await read()
            message = {"type": "http.response.body"}
        await send(message)

    await app(scope, read, write)


class _HeadTooLarge(Exception):
    """Stops the parser."""


class _Connection(HttpToolsProtocol):
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_idle()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if not isinstance(error.__context__, _HeadTooLarge):
                return self._refuse(400, "This is not a valid HTTP/1.1 request: check the URL and the client")
        if self._head_bytes > _MOST_HEAD_BYTES:
            return self._refuse(431, f"The headers are over {_MOST_HEAD_BYTES:,} bytes: send fewer")
        return self._close_if_idle()

    def _close_if_idle(self) -> None:
        if (self.cycle is None or self.cycle.response_complete) and self.timeout_keep_alive_task is None:
            close = self.timeout_keep_alive_handler
            self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, close)

    def on_headers_complete(self) -> None:
        # Until now the count may have included the start of the body.
        self._head_bytes = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        if self._head_bytes > _MOST_HEAD_BYTES:
            raise _HeadTooLarge
        self._head_bytes = 0
        if not self.parser.should_keep_alive():
            self.app = partial(_serve_last, self.config.loaded_app)
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2, and the parser then skips the request's body."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            return self._refuse(400, "The gateway is not a proxy: call it directly")
        headers = b"".join(b"%s: %s\r\n" % pair for pair in self.headers if pair[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        return self.data_received(b"%s %s HTTP/1.1\r\n%s\r\n%s" % (method, self.url, headers, rest))

    def _refuse(self, status: int, message: str) -> None:
        response = error_response(Refused(status, message))
        headers = b"".join(b"%s: %s\r\n" % pair for pair in response.raw_headers)
        self.transport.write(STATUS_LINE[status] + headers + b"connection: close\r\n\r\n" + response.body)
        self.transport.close()
