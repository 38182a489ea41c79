"""The HTTP port and its TLS. Both are ready at once; what serves them is loaded a little later."""

import asyncio
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from taskyard.errors import TaskyardError, invalid
from taskyard.home import Home
from taskyard.serving import cannot_listen
from taskyard.transport import require_loopback, split_address
from taskyard_gateway.handlers import Handlers
from taskyard_gateway.lifecycle import Lifecycle
from taskyard_gateway.sessions import Sessions
from taskyard_gateway.settings import Settings

if TYPE_CHECKING:
    from taskyard_gateway.http.server import Server

log = structlog.get_logger()

_BACKLOG = 2048
# Unless a request comes sooner. The other services start in this time, and have the CPU to themselves.
_LOAD_AFTER_SECONDS = 5


class Listener:
    def __init__(self, settings: Settings, home: Home) -> None:
        self._settings = settings
        self._server: Server | None = None
        self._stopped = False
        self._tls = _Certificates(home).context if home.get("tls_cert") else None
        self._socket = None if settings.http_listen == "off" else self._bind(settings.http_listen, home)

    def _bind(self, address: str, home: Home) -> socket.socket:
        host, port = split_address(address)
        if self._tls is None:
            require_loopback(address, home)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            both = host == "::" and socket.has_dualstack_ipv6()
            if host == "::" and not both:  # As gRPC does on a machine without IPv6.
                host, family = "0.0.0.0", socket.AF_INET
            return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
        except (OSError, UnicodeError):
            raise cannot_listen(address) from None

    async def serve(self, handlers: Handlers, sessions: Sessions, lifecycle: Lifecycle) -> None:
        """Until cancelled."""
        if self._socket is not None:
            await _until_called(self._socket)
            from taskyard_gateway.http.app import App
            from taskyard_gateway.http.server import Server

            if not self._stopped:
                self._server = Server(App(self._settings, handlers, sessions, lifecycle), self._tls)
                await self._server.run_on(self._socket)
        await asyncio.Future()

    async def stop(self, grace: float) -> None:
        self._stopped = True
        if self._server is not None:
            await self._server.stop(grace)


async def _until_called(listening: socket.socket) -> None:
    loop, called = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listening.fileno(), called.set)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOAD_AFTER_SECONDS):
                await called.wait()
    finally:
        loop.remove_reader(listening.fileno())


class _Certificates:
    """Each handshake looks whether the files have changed, so a renewal needs no restart."""

    def __init__(self, home: Home) -> None:
        self._chain, self._key = home.get("tls_cert"), home.get("tls_key")
        self._authority = home.get("tls_ca") if home.is_on("tls_client_auth") else None
        self._mutual = home.is_on("tls_client_auth")
        self._seen = self._stamps()
        self._current = self._load()
        self.context = self._load()
        self.context.sni_callback = self._choose

    def _stamps(self) -> list[tuple[int, ...]]:
        with suppress(OSError):
            found = [Path(path).stat() for path in (self._chain, self._key, self._authority) if path]
            return [(each.st_ino, each.st_mtime_ns, each.st_size) for each in found]
        return []

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self._chain, self._key, password="")
            if self._mutual:
                context.load_verify_locations(self._authority)
                context.verify_mode = ssl.CERT_REQUIRED
        except (OSError, TypeError) as error:
            raise invalid(
                f"Cannot use the certificate {self._chain} ({error}): check tls_cert, tls_key and tls_ca"
            ) from None
        return context

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            try:
                self._current = self._load()
            except TaskyardError as error:  # Half-way through a renewal, the key and chain do not match.
                log.warning("keeping the old certificate", cause=error.message)
        connection.context = self._current
