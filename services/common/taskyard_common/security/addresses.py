"""Which addresses a task or a webhook may reach: the public internet, and those that the operator lists."""

import asyncio
import re
import socket
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

import psutil

from taskyard.errors import Code, TaskyardError, invalid, quoted, unavailable

Address = IPv4Address | IPv6Address

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# What `is_global` lets through in some Python versions, and Azure's metadata service.
_RESERVED = tuple(
    map(ip_network, ["192.0.0.0/24", "192.88.99.0/24", "168.63.129.16", "2002::/16", "3fff::/20"])
)
_LOOPBACK = (IPv4Address("127.0.0.1"), IPv6Address("::1"))
_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"([a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
# Reserved for private networks, or in wide use there.
_PRIVATE_NAME = re.compile(
    r"[^.]+|.*\.(localhost|localdomain|local|internal|intranet|private|corp|home|lan|svc|home\.arpa)"
)
# Apart from the loop's own threads, which names that are slow to resolve would otherwise use up.
_RESOLVERS = ThreadPoolExecutor(16, "resolver")


@dataclass
class _LookUp:
    answer: asyncio.Future[Any]
    waiters: int = 0


# An installer opens dozens of connections at once. Name servers drop some of so many queries, at 5 s each.
_UNDER_WAY: dict[tuple[asyncio.AbstractEventLoop, str, int], _LookUp] = {}


def parse_address(text: str) -> Address:
    """The address that a connection to `text` arrives at: ::ffff:10.0.0.1 is 10.0.0.1."""
    address = ip_address(text.partition("%")[0])
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def is_host(text: str) -> bool:
    """Whether it has the form of a name or an address, and so is safe in a header or a message."""
    return bool(re.fullmatch(r"[\w.-]{1,253}|[0-9a-f:.]{2,45}", text, re.ASCII))


def is_private_name(name: str) -> bool:
    """Whether no public name server answers for it."""
    return bool(_PRIVATE_NAME.fullmatch(_plain(name)))


def entry_for(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _RESERVED)


def own_addresses() -> set[Address]:
    """This machine's addresses. A public one leads to the same servers as loopback does."""
    found = {
        parse_address(entry.address)
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    }
    return found | {_NAT64[int(address)] for address in found if address.version == 4}


@dataclass(frozen=True)
class _Rule:
    host: str | IPv4Network | IPv6Network
    port: int | None

    def covers(self, name: str, address: Address) -> bool:
        if self.host == "localhost":
            return address in _LOOPBACK
        return self.host == name if isinstance(self.host, str) else address in self.host


class AllowList:
    """Entries are names, addresses or networks, each with an optional port: `10.0.0.0/8`, `[::1]:8080`."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self._rules = [_parse_rule(entry) for entry in entries]

    def permits(self, address: Address, port: int, name: str = "") -> bool:
        """Whether the address, which `name` resolved to, may be connected to."""
        return self.lists(address, port, name) or (is_public(address) and address not in own_addresses())

    def lists(self, address: Address, port: int, name: str = "") -> bool:
        return any(rule.port in (None, port) and rule.covers(_plain(name), address) for rule in self._rules)

    def lists_name(self, name: str, port: int) -> bool:
        return any(rule.port in (None, port) and rule.host == _plain(name) for rule in self._rules)

    def permits_name(self, name: str, port: int) -> bool:
        """For a name that only a proxy can resolve: whether it is listed, or looks like a public one."""
        return self.lists_name(name, port) or (
            bool(_NAME.fullmatch(_plain(name))) and not is_private_name(name)
        )

    def listed_ports(self, address: Address) -> set[int | None]:
        """The ports that are listed for an address. None stands for all."""
        return {rule.port for rule in self._rules if rule.covers("", address)}

    async def resolve(self, host: str, port: int) -> list[str]:
        """The host's permitted addresses. Connect to these, for a second look-up may answer differently."""
        addresses = await look_up(host, port)
        if permitted := [str(address) for address in addresses if self.permits(address, port, host)]:
            return permitted
        raise not_allowed(host, port)


async def look_up(host: str, port: int) -> list[Address]:
    if (shared := _UNDER_WAY.get(key := (asyncio.get_running_loop(), host, port))) is None:
        asking = _RESOLVERS.submit(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        shared = _UNDER_WAY[key] = _LookUp(asyncio.wrap_future(asking))
    shared.waiters += 1
    try:
        found = await asyncio.shield(shared.answer)
    except (OSError, ValueError):
        raise unavailable(f"Cannot resolve {quoted(host)}: check the name") from None
    finally:
        shared.waiters -= 1
        if not shared.waiters:
            _UNDER_WAY.pop(key).answer.cancel()
    return list(dict.fromkeys(parse_address(str(entry[4][0])) for entry in found))


def not_allowed(host: str, port: int) -> TaskyardError:
    return TaskyardError(
        Code.PERMISSION_DENIED,
        f"{quoted(host)} port {port} is not a public address: add it to allow_hosts to permit it",
        reason="ADDRESS_NOT_ALLOWED",
    )


def _plain(name: str) -> str:
    return name.strip().lower().removesuffix(".")


def _parse_rule(entry: str) -> _Rule:
    host, port = entry.strip(), None
    if match := _WITH_PORT.fullmatch(host):
        host, port = match["bracketed"] or match["plain"], int(match["port"]) if match["port"] else None
    if port is None or 0 < port < 65536:
        if _NAME.fullmatch(_plain(host)):
            return _Rule(_plain(host), port)
        try:
            return _Rule(ip_network(host if "/" in host else parse_address(host), strict=False), port)
        except ValueError:
            pass
    raise invalid(
        f"{quoted(entry)} in allow_hosts is not a host: write a name, an address or a network, "
        "such as models.internal, 127.0.0.1:8080 or 10.0.0.0/8"
    )
