"""The HTTP proxy that lets a sandbox out, and that adds a mirror's login to a setup's requests."""

import asyncio
import base64
import hmac
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urlsplit

from taskyard.errors import Code, TaskyardError, quoted, unavailable
from taskyard_common.security.addresses import entry_for
from taskyard_node.machine.mirrors.settings import Origin
from taskyard_node.sandbox.network.client_hello import read_opening
from taskyard_node.sandbox.network.logins import MirrorLogins
from taskyard_node.sandbox.network.routes import END_OF_HEAD, NOT_ADMITTED, Route, Routes, Stream

PROXY_USER = "setup"
_FOR_THIS_HOP = ("connection:", "proxy-connection:", "proxy-authorization:", "keep-alive:")
# With a login goes nothing else, since some headers change a request's method, host or path.
_WITH_A_LOGIN = ("accept", "user-agent:", "if-", "range:", "cache-control:", "npm-", "pacote-", "cargo-")
_FIRST_LINE = re.compile(r"([A-Za-z-]+) ([!-~\x80-\xff]+) (HTTP/1\.[01])")
_HEADER = re.compile(r"[!-9;-~]+:[^\r\n\0]*")
_CONNECT_SECONDS = 10
_MALFORMED = (ValueError, EOFError, asyncio.LimitOverrunError)


@dataclass
class _Request:
    method: str
    target: str
    version: str
    headers: list[str]

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> "_Request":
        first, *headers = (await reader.readuntil(END_OF_HEAD)).decode("latin-1").split("\r\n")[:-2]
        if not (line := _FIRST_LINE.fullmatch(first)) or not all(map(_HEADER.fullmatch, headers)):
            raise ValueError(first)
        return cls(line[1], line[2], line[3], headers)

    def header(self, name: str) -> str:
        lines = [line for line in self.headers if line.lower().startswith(f"{name}:")]
        return ",".join(line.partition(":")[2].strip() for line in lines)

    def body_length(self) -> int | None:
        """None for a body in chunks."""
        coding, length = self.header("transfer-encoding").lower(), self.header("content-length")
        if coding == "chunked" and not length:
            return None
        if coding or not re.fullmatch(r"[0-9]{0,18}", length):
            raise ValueError(length)
        return int(length or 0)


class Proxy:
    """`on_refused` is told each blocked host and port.

    With a `password` it serves only those who log in with it, or who ask for /PASSWORD/MIRROR:PORT/PATH.
    """

    def __init__(
        self,
        routes: Routes,
        on_refused: Callable[[str, int], None] = lambda *_: None,
        logins: MirrorLogins | None = None,
        password: str = "",
    ) -> None:
        self._routes, self._on_refused, self._logins, self._password = routes, on_refused, logins, password

    async def serve(self, client: Stream) -> None:
        await _answering(client, self._serve(client))

    async def serve_as(self, origin: Origin, client: Stream) -> None:
        """For a client that takes this connection for one to the mirror."""
        await _answering(client, self._serve_as(origin, client))

    async def _serve(self, client: Stream) -> None:
        request = await _Request.read(client[0])
        if self._password and self._logins and (parts := re.match(r"/(\w+)/([^/]+)(/.*)", request.target)):
            place = urlsplit(f"//{unquote(parts[2])}")
            mirror = self._logins.origin_at(place.hostname or "", place.port or 0)
            if mirror and hmac.compare_digest(parts[1].encode(), self._password.encode()):
                request.target = parts[3]
                return await self._relay(mirror, request, client)
        given = request.header("proxy-authorization").encode()
        demanded = b"Basic " + base64.b64encode(f"{PROXY_USER}:{self._password}".encode())
        if self._password and not hmac.compare_digest(given, demanded):
            challenge = 'Proxy-Authenticate: Basic realm="Taskyard"'
            return _refuse(client[1], HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "Log in first", challenge)
        is_tunnel = request.method == "CONNECT"
        url = urlsplit(f"https://{request.target}" if is_tunnel else request.target)
        if not url.hostname or not (is_tunnel or url.scheme == "http"):
            raise ValueError(request.target)
        origin = Origin(url.scheme, url.hostname, url.port or (443 if is_tunnel else 80))
        if not is_tunnel:
            request.target = (url.path or "/") + (f"?{url.query}" if url.query else "")
            return await self._relay(origin, request, client)
        established = b"HTTP/1.1 200 Connection established" + END_OF_HEAD
        if self._logins and (mirror := self._logins.origin_at(origin.host, origin.port)):
            client[1].write(established)
            if tls := self._logins.server_context(mirror):
                await client[1].start_tls(tls)
            return await self._serve_as(mirror, client)
        server, _ = await self._connect(origin, tunnel=True)
        client[1].write(established)
        return await _exchange(client, server, self._tunnel(origin, client[0], server[1]), None)

    async def _tunnel(
        self, origin: Origin, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """A tunnel to one admitted host must not ask for another. A listed address serves under any name."""
        if self._routes.admits_by_name(origin.host, origin.port):
            try:
                opening, name = await read_opening(reader)
            except OSError:
                return writer.close()
            if name and not self._routes.admits_by_name(name, origin.port):
                self._routes.refuse(name, origin.port)
                return writer.close()
            writer.write(opening)
        return await _upload(reader, writer)

    async def _serve_as(self, origin: Origin, client: Stream) -> None:
        request = await _Request.read(client[0])
        if not request.target.startswith("/"):
            raise ValueError(request.target)
        await self._relay(origin, request, client)

    async def _relay(self, origin: Origin, request: _Request, client: Stream) -> None:
        """One request. Nothing after it is passed on, for that could name another host."""
        length, login = request.body_length(), None
        if self._logins and request.method in ("GET", "HEAD") and length == 0:
            login = self._logins.header(origin, request.target.partition("?")[0])
        headers = [line for line in request.headers if not line.lower().startswith(("host:", "proxy-"))]
        if login:
            headers = [*(line for line in headers if line.lower().startswith(_WITH_A_LOGIN)), login]
        is_upgrade, is_secure = bool(request.header("upgrade")) and not login, origin.scheme == "https"
        server, route = await self._connect(origin, tunnel=is_secure or is_upgrade)
        host = entry_for(origin.host, origin.port).removesuffix(":443" if is_secure else ":80")
        target, extra = request.target, []
        if route.proxy and not (is_secure or is_upgrade):
            target = f"http://{entry_for(route.host, route.port).removesuffix(':80')}{target}"
            extra = route.proxy_login
        try:
            if is_secure and self._logins:
                await server[1].start_tls(self._logins.client_context(origin), server_hostname=origin.host)
        except OSError as error:
            server[1].transport.abort()
            raise unavailable(f"Cannot connect to {quoted(origin.host)} securely: {error}") from None
        first = f"{request.method} {target} {request.version}"
        server[1].write(_last_message(first, [f"Host: {host}", *headers], *extra))
        upload = _upload(client[0], server[1]) if is_upgrade else _send_body(client[0], server[1], length)
        # A session cookie would be as good as the password.
        await _exchange(client, server, upload, withheld=("set-cookie:",) if login else ())

    async def _connect(self, origin: Origin, tunnel: bool) -> tuple[Stream, Route]:
        try:
            routes = await self._routes.find(*origin)
        except TaskyardError as error:
            if error.code == Code.PERMISSION_DENIED and error.reason != NOT_ADMITTED:
                self._on_refused(origin.host, origin.port)
            raise
        reason = ""
        for route in routes:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    stream = await route.open(tunnel)
                self._routes.reached(origin.host, origin.port)
                return stream, route
            except (OSError, EOFError) as error:
                reason = str(error) or "no answer"
        raise unavailable(f"Cannot connect to {quoted(origin.host)} port {origin.port}: {reason}")


async def forward(address: str, port: int, client: Stream) -> None:
    server = await asyncio.open_connection(address, port)
    await _exchange(client, server, _upload(client[0], server[1]), None)


async def _answering(client: Stream, serving: Coroutine[Any, Any, None]) -> None:
    try:
        await serving
    except _MALFORMED:
        _refuse(client[1], HTTPStatus.BAD_REQUEST, "This is a proxy: send CONNECT or a full http:// URL")
    except TaskyardError as error:
        denied = error.code == Code.PERMISSION_DENIED
        _refuse(client[1], HTTPStatus.FORBIDDEN if denied else HTTPStatus.BAD_GATEWAY, error.message)


def _last_message(first: str, headers: list[str], *own: str) -> bytes:
    """A head that ends its connection, so that a request for another host cannot follow on it."""
    if first[9:12] == "101" or (not first.startswith("HTTP/") and _has(headers, "upgrade:")):
        return "\r\n".join([first, *headers]).encode("latin-1") + END_OF_HEAD
    kept = [line for line in headers if not line.lower().startswith(_FOR_THIS_HOP)]
    return "\r\n".join([first, *kept, *own, "Connection: close"]).encode("latin-1") + END_OF_HEAD


def _has(headers: list[str], name: str) -> bool:
    return any(line.lower().startswith(name) for line in headers)


def _refuse(writer: asyncio.StreamWriter, status: HTTPStatus, message: str, *more: str) -> None:
    body = f"Taskyard's sandbox: {message}\n".encode()
    headers = ["Content-Type: text/plain; charset=utf-8", f"Content-Length: {len(body)}", *more]
    # Of a tunnel that is refused, most clients show the first line at best.
    cause = f": {re.sub('[^ -~]', '?', message)}" if status is HTTPStatus.FORBIDDEN else ""
    if not writer.is_closing():
        writer.write(_last_message(f"HTTP/1.1 {status.value} {status.phrase}{cause}", headers) + body)


async def _exchange(
    client: Stream, server: Stream, upload: Coroutine[Any, Any, None], withheld: tuple[str, ...] | None
) -> None:
    """`withheld` names headers of the answer to leave out. It is None if the answer need not be HTTP."""
    uploading, has_head = asyncio.create_task(upload), withheld is not None
    try:
        with suppress(EOFError, asyncio.LimitOverrunError):
            while has_head:
                head = await server[0].readuntil(END_OF_HEAD)
                first, *headers = head.decode("latin-1").split("\r\n")[:-2]
                headers = [line for line in headers if not line.lower().startswith(withheld or ())]
                has_head = first[9:10] == "1" and first[9:12] != "101"
                client[1].write(head if has_head else _last_message(first, headers))
            await _copy(server[0], client[1])
    finally:
        uploading.cancel()
        server[1].transport.abort()


async def _upload(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        await _copy(reader, writer)
        if writer.can_write_eof():
            writer.write_eof()
    except OSError:
        writer.close()


async def _send_body(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, length: int | None) -> None:
    """Then it waits for the client to leave, which ends a request that is never answered."""
    with suppress(OSError, *_MALFORMED):
        while length is None:
            if (size := int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16)) < 0:
                raise ValueError(size)
            writer.write(b"%x\r\n" % size)
            await _copy_exactly(reader, writer, size)
            await reader.readexactly(2)
            writer.write(b"\r\n")
            length = None if size else 0
        await _copy_exactly(reader, writer, length)
        while await reader.read(2**16):
            pass
        if writer.can_write_eof():
            return writer.write_eof()
    return writer.close()


async def _copy_exactly(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, length: int) -> None:
    while length:
        if not (data := await reader.read(min(length, 2**16))):
            raise EOFError
        length -= len(data)
        writer.write(data)
        await writer.drain()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(2**16):
        writer.write(data)
        await writer.drain()
