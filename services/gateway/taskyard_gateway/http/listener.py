"""Binds the HTTP port at startup, and imports the server later so that the gateway starts sooner."""

import asyncio
import socket
import ssl
from contextlib import suppress
from typing import TYPE_CHECKING

from taskyard._transport.channels import require_loopback, split_address
from taskyard_common.service.grpc_server import cannot_listen
from taskyard_common.service.tls import server_certificates
from taskyard_common.settings import ServiceHome, Settings
from taskyard_gateway.access.sessions import Sessions
from taskyard_gateway.handlers.base import Handlers
from taskyard_gateway.lifecycle import Lifecycle

if TYPE_CHECKING:
    from taskyard_gateway.http.server import Server

_BACKLOG = 2048
# Unless a request comes sooner. The other services start in this time, and have the CPU to themselves.
_LOAD_AFTER_SECONDS = 5


class Listener:
    def __init__(self, settings: Settings, home: ServiceHome) -> None:
        self._settings = settings
        self._server: Server | None = None
        self._stopped = False
        self._socket = None
        if settings.http_listen != "off":
            self._tls = http_tls(settings.http_listen, home)
            self._socket = _bind(settings.http_listen)

    async def serve(self, handlers: Handlers, sessions: Sessions, lifecycle: Lifecycle) -> None:
        """Until cancelled."""
        if self._socket is not None:
            await _until_first_client(self._socket)
            from taskyard_gateway.http.app import App
            from taskyard_gateway.http.server import Server

            if not self._stopped:
                app = App(self._settings, handlers, sessions, lifecycle)
                self._server = Server(app, self._socket, self._tls)
                await self._server.run()
        await asyncio.Future()

    async def stop(self, grace: float) -> None:
        self._stopped = True
        if self._server is not None:
            await self._server.stop(grace)


def http_tls(address: str, home: ServiceHome) -> ssl.SSLContext | None:
    """A context that follows renewals, or None for plain text."""
    certificates = server_certificates(home)
    if certificates is None:
        require_loopback(address, home)
        return None

    def prepared() -> ssl.SSLContext:
        context = certificates.current().context
        if home.settings.tls_client_auth:
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        connection.context = prepared()

    first = prepared()
    first.sni_callback = choose  # It is called for clients that send no name too.
    return first


def _bind(address: str) -> socket.socket:
    host, port = split_address(address)
    both = host == "::" and socket.has_dualstack_ipv6()
    if host == "::" and not both:  # As gRPC does on a machine without IPv6.
        host = "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except (OSError, UnicodeError):
        raise cannot_listen(address) from None


async def _until_first_client(listening: socket.socket) -> None:
    loop, called = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listening.fileno(), called.set)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOAD_AFTER_SECONDS):
                await called.wait()
    finally:
        loop.remove_reader(listening.fileno())
