"""How the node reaches a host for a task, if it may: directly, or through the node's own proxy."""

import asyncio
import base64
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network
from urllib.parse import SplitResult, unquote, urlsplit

from taskyard.errors import TaskyardError, quoted, unavailable
from taskyard_common import addresses
from taskyard_common.addresses import Address, AllowList, entry_for, look_up, not_allowed, parse_address

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

END_OF_HEAD = b"\r\n\r\n"
# Where only the proxy knows outside names, a look-up may hang instead of failing.
_LOOK_UP_SECONDS = 2
_MOST_REMEMBERED = 1000


@dataclass(frozen=True)
class Route:
    host: str
    port: int
    proxy: SplitResult | None = None

    @property
    def proxy_login(self) -> list[str]:
        if not (self.proxy and self.proxy.username):
            return []
        login = unquote(f"{self.proxy.username}:{self.proxy.password or ''}")
        return [f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}"]

    async def open(self, tunnel: bool) -> Stream:
        """Without `tunnel`, a route through a proxy ends at that proxy."""
        if not self.proxy:
            return await asyncio.open_connection(self.host, self.port)
        secure = self.proxy.scheme == "https"
        reader, writer = await asyncio.open_connection(
            self.proxy.hostname, self.proxy.port or (443 if secure else 80), ssl=secure or None
        )
        if not tunnel:
            return reader, writer
        try:
            target = entry_for(self.host, self.port)
            lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}", *self.proxy_login]
            writer.write("\r\n".join(lines).encode() + END_OF_HEAD)
            status = (await reader.readuntil(END_OF_HEAD))[9:12].decode("latin-1")
            if status != "200":
                raise ConnectionError(f"the node's proxy answered {quoted(status)}")
        except BaseException:
            writer.close()
            raise
        return reader, writer


class Routes:
    """`env` names the node's own proxy, if any. With no `allowed`, every host is."""

    def __init__(self, allowed: AllowList | None, env: Mapping[str, str]) -> None:
        self._allowed = allowed
        self._env = {name.lower(): value for name, value in sorted(env.items()) if value}
        self._unknown: set[str] = set()

    async def find(self, scheme: str, host: str, port: int) -> list[Route]:
        """The routes to try. It raises if the host is blocked or unknown."""
        if not addresses.is_host(host):
            raise unavailable(f"Cannot resolve {quoted(host)}: check the name")
        proxy = self._proxy(scheme, host, port)
        if not self._allowed:
            return [Route(host, port, None if host in ("localhost", "127.0.0.1", "::1") else proxy)]
        if not proxy:
            return [Route(address, port) for address in await self._allowed.resolve(host, port)]
        if not (found := await self._look_up(host, port)):
            if not self._allowed.permits_name(host, port):
                raise not_allowed(host, port)
            return [Route(host, port, proxy)]
        if not (permitted := [each for each in found if self._allowed.permits(each, port, host)]):
            raise not_allowed(host, port)
        if permitted == found and all(map(addresses.is_public, found)):
            return [Route(host, port, proxy)]
        # Given the name, the proxy might pick an address that is not permitted.
        return [Route(str(each), port, proxy if addresses.is_public(each) else None) for each in permitted]

    async def _look_up(self, host: str, port: int) -> list[Address]:
        with suppress(ValueError):
            return [parse_address(host)]
        if host not in self._unknown:
            with suppress(TaskyardError, TimeoutError):
                return await asyncio.wait_for(look_up(host, port), _LOOK_UP_SECONDS)
            if len(self._unknown) < _MOST_REMEMBERED:
                self._unknown.add(host)
        return []

    def _proxy(self, scheme: str, host: str, port: int) -> SplitResult | None:
        if not (url := self._env.get(f"{scheme}_proxy")):
            return None
        for entry in self._env.get("no_proxy", "").lower().replace(",", " ").split():
            name = entry.lstrip("*.").removesuffix(f":{port}")
            if not name or f".{host}".endswith(f".{name}"):
                return None
            with suppress(ValueError):
                if parse_address(host) in ip_network(name, strict=False):
                    return None
        return urlsplit(url if "://" in url else f"http://{url}")
