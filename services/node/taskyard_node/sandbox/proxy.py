"""The HTTP proxy that lets a sandbox out. It resolves each name itself and connects to what it checked."""

import asyncio
import base64
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import SplitResult, unquote, urlsplit

from taskyard.addresses import AllowList, is_public, parse_address
from taskyard.errors import Code, TaskyardError, quoted, unavailable

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_END_OF_HEAD = b"\r\n\r\n"
_FOR_THIS_HOP = ("connection:", "proxy-connection:", "proxy-authorization:", "keep-alive:")
_CONNECT_SECONDS = 10


class Proxy:
    """`env` names the proxy that the node itself must use, if any."""

    def __init__(self, allowed: AllowList, env: Mapping[str, str]) -> None:
        self._allowed = allowed
        self._env = {name.lower(): value for name, value in sorted(env.items()) if value}

    async def serve(self, client: Stream) -> None:
        reader, writer = client
        try:
            first, *headers = (await reader.readuntil(_END_OF_HEAD)).decode("latin-1").split("\r\n")[:-2]
            method, target, version = first.split(" ")
            is_tunnel = method == "CONNECT"
            url = urlsplit(f"https://{target}" if is_tunnel else target)
            if not url.hostname or not (is_tunnel or url.scheme == "http"):
                raise ValueError(target)
            server = await self._connect(url.scheme, url.hostname, url.port or (443 if is_tunnel else 80))
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            return _refuse(
                writer, HTTPStatus.BAD_REQUEST, "This is a proxy: send CONNECT or a full http:// URL"
            )
        except TaskyardError as error:
            denied = error.code == Code.PERMISSION_DENIED
            return _refuse(writer, HTTPStatus.FORBIDDEN if denied else HTTPStatus.BAD_GATEWAY, error.message)
        if is_tunnel:
            writer.write(b"HTTP/1.1 200 Connection established" + _END_OF_HEAD)
        else:
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            server[1].write(_last_message(f"{method} {path} {version}", headers))
        return await _join(client, server, is_plain_http=not is_tunnel)

    async def _connect(self, scheme: str, host: str, port: int) -> Stream:
        reason = ""
        for address in await self._allowed.resolve(host, port):
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    if upstream := self._upstream(scheme, host, address):
                        return await _tunnel(upstream, address, port)
                    return await asyncio.open_connection(address, port)
            except (OSError, EOFError) as error:
                reason = str(error) or "no answer"
        raise unavailable(f"Cannot connect to {quoted(host)} port {port}: {reason}")

    def _upstream(self, scheme: str, host: str, address: str) -> SplitResult | None:
        url = self._env.get(f"{scheme}_proxy")
        direct = [
            name.strip().lstrip("*.").lower() for name in self._env.get("no_proxy", "").split(",") if name
        ]
        if not url or not is_public(parse_address(address)):
            return None
        if any(not name or f".{host}".endswith(f".{name}") for name in direct):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")


async def forward(address: str, port: int, client: Stream) -> None:
    await _join(client, await asyncio.open_connection(address, port))


async def _tunnel(proxy: SplitResult, address: str, port: int) -> Stream:
    secure = proxy.scheme == "https"
    reader, writer = await asyncio.open_connection(
        proxy.hostname, proxy.port or (443 if secure else 80), ssl=secure or None
    )
    try:
        target = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
        if proxy.username:
            login = unquote(f"{proxy.username}:{proxy.password or ''}")
            lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
        writer.write("\r\n".join(lines).encode() + _END_OF_HEAD)
        status = (await reader.readuntil(_END_OF_HEAD))[9:12].decode("latin-1")
        if status != "200":
            raise ConnectionError(f"the node's proxy answered {quoted(status)}")
    except BaseException:
        writer.close()
        raise
    return reader, writer


def _last_message(first: str, headers: list[str]) -> bytes:
    """A head that ends its connection, so that a request for another host cannot follow on it."""
    if not any(line.lower().startswith("upgrade:") for line in headers):
        headers = [*headers, "Connection: close"]
        headers[:-1] = [line for line in headers[:-1] if not line.lower().startswith(_FOR_THIS_HOP)]
    return "\r\n".join([first, *headers]).encode("latin-1") + _END_OF_HEAD


def _refuse(writer: asyncio.StreamWriter, status: HTTPStatus, message: str) -> None:
    body = f"Taskyard's sandbox: {message}\n".encode()
    headers = ["Content-Type: text/plain; charset=utf-8", f"Content-Length: {len(body)}"]
    writer.write(_last_message(f"HTTP/1.1 {status.value} {status.phrase}", headers) + body)


async def _join(client: Stream, server: Stream, is_plain_http: bool = False) -> None:
    upload = asyncio.create_task(_upload(client[0], server[1]))
    try:
        with suppress(EOFError, asyncio.LimitOverrunError):
            while is_plain_http:
                head = await server[0].readuntil(_END_OF_HEAD)
                first, *headers = head.decode("latin-1").split("\r\n")[:-2]
                is_interim = first[9:10] == "1"
                client[1].write(head if is_interim else _last_message(first, headers))
                is_plain_http = is_interim and first[9:12] != "101"
            await _copy(server[0], client[1])
    finally:
        upload.cancel()
        server[1].transport.abort()


async def _upload(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        await _copy(reader, writer)
        if writer.can_write_eof():
            writer.write_eof()
    except OSError:
        writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(2**16):
        writer.write(data)
        await writer.drain()
