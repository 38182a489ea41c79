"""Runs uvicorn in the gateway's event loop."""

import asyncio
import signal
import socket
import ssl
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taskyard_gateway.http.connection import CONNECTION, IDLE_SECONDS, Connection

_LINGER_SECONDS = 10
_FLUSH_SECONDS = 1


class Server:
    def __init__(self, app: ASGIApp, listening: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._app, self._socket = app, listening
        self._open_requests = 0
        self._stopped = asyncio.Event()
        config = uvicorn.Config(
            self._serve_request,
            interface="asgi3",
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            # The app logs its own faults. What is left is clients' mistakes and streams cut on purpose.
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )
        self._uvicorn = uvicorn.Server(config)

    async def run(self) -> None:
        # uvicorn takes these signals as it starts, and would stop at once where the gateway drains first.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().call_soon(signal.signal, number, signal.getsignal(number))
        await self._uvicorn.serve([self._socket])
        self._stopped.set()

    async def stop(self, grace: float) -> None:
        """Requests get `grace` to finish. uvicorn alone would wait as long for a client to end its TLS."""
        self._uvicorn.should_exit = True
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while True:
                    while self._open_requests:
                        await asyncio.sleep(0.01)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._stopped.wait(), _FLUSH_SECONDS)
                    if not self._open_requests:  # One may have begun before uvicorn closed the port.
                        return

    async def _serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = CONNECTION.get()
        connection.request_began()
        self._open_requests += 1
        try:
            if _is_last_on_connection(scope):
                await _serve_last(self._app, scope, receive, send)
            else:
                await self._app(scope, receive, send)
        finally:
            self._open_requests -= 1
            connection.request_ended()


def _is_last_on_connection(scope: Scope) -> bool:
    for name, value in scope["headers"]:
        if name == b"connection" and b"close" in value.lower():
            return True
    return bool(scope["http_version"] == "1.0")


async def _serve_last(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Read the rest of the body before closing. Otherwise TCP resets, and the client loses the response."""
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
