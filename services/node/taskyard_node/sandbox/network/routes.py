"""How the node reaches a host for a task, if it may: directly, or through the node's own proxy."""

import asyncio
import base64
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network
from urllib.parse import SplitResult, unquote, urlsplit

from taskyard.errors import Code, TaskyardError, quoted, unavailable
from taskyard_common.security import addresses
from taskyard_common.security.addresses import (
    Address,
    AllowList,
    entry_for,
    look_up,
    not_allowed,
    parse_address,
)
from taskyard_node.contract import Gate

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

NOT_ADMITTED = "HOST_NOT_ADMITTED"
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
    """`env` names the node's own proxy, if any. With no `allowed`, every address is.

    A `gate` also has a say in each public host that is not `listed`, which is `allowed` by default.
    """

    def __init__(
        self,
        allowed: AllowList | None,
        env: Mapping[str, str],
        gate: Gate | None = None,
        listed: AllowList | None = None,
    ) -> None:
        self._allowed, self._gate, self._listed = allowed, gate, listed or allowed or AllowList()
        self._env = {name.lower(): value for name, value in sorted(env.items()) if value}
        self._unknown: set[str] = set()

    @property
    def has_proxy_login(self) -> bool:
        return any("@" in self._env.get(f"{scheme}_proxy", "") for scheme in ("http", "https"))

    async def find(self, scheme: str, host: str, port: int) -> list[Route]:
        """The routes to try. It raises if the host is blocked or unknown."""
        if not addresses.is_host(host):
            raise unavailable(f"Cannot resolve {quoted(host)}: check the name")
        if self._gate and not self.admits_by_name(host, port):
            return await self._past_gate(self._gate, scheme, host, port)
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

    def admits_by_name(self, host: str, port: int) -> bool:
        """Whether there is a gate, and it or the list names this host."""
        return bool(self._gate and (self._gate.admits(host, port) or self._listed.lists_name(host, port)))

    def refuse(self, host: str, port: int) -> None:
        if self._gate and addresses.is_host(host):
            self._gate.refuse(host, port)

    def reached(self, host: str, port: int) -> None:
        if self._gate:
            self._gate.reached(host, port)

    async def _past_gate(self, gate: Gate, scheme: str, host: str, port: int) -> list[Route]:
        """Only to an address that is listed, or private. A public name is not even looked up, since that
        would carry whatever it spells to its owner's name server."""
        try:
            found = [parse_address(host)]
        except ValueError:
            found = await self._look_up(host, port) if addresses.is_private_name(host) else []
            if addresses.is_private_name(host) and not found:
                return await Routes(self._allowed, self._env).find(scheme, host, port)
        private = [each for each in found if not addresses.is_public(each)]
        permitted = [each for each in found if self._listed.lists(each, port, host)]
        if permitted := permitted or ([] if self._allowed else private):
            proxy = self._proxy(scheme, host, port)
            return [Route(str(each), port, None if each in private else proxy) for each in permitted]
        if private:
            raise not_allowed(host, port)
        raise TaskyardError(Code.PERMISSION_DENIED, gate.refuse(host, port), reason=NOT_ADMITTED)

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
