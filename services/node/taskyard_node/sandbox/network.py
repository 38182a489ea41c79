"""A sandbox's only ways out of its empty network namespace.

The keeper makes sockets inside the namespace and the node listens on them from outside. One is an HTTP
proxy. The others stand in for the loopback ports of the host that allow_hosts lists.
"""

import asyncio
import resource
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from taskyard.addresses import Address, AllowList, parse_address
from taskyard_node.contract import Access
from taskyard_node.sandbox.process import new_socket
from taskyard_node.sandbox.proxy import Proxy, Stream, forward

_PROXY_PORTS = range(61080, 65536)  # Above the ports that the kernel hands out.
_LOOPBACK = (parse_address("127.0.0.1"), parse_address("::1"))
_OWN_SERVERS = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"
# Each costs the node two descriptors. Further connections wait in the kernel's queue.
MAX_CONNECTIONS = 128
_LISTENING = "0A"

Handler = Callable[[Stream], Awaitable[None]]


def allow_more_descriptors() -> None:
    """Under the usual soft limit of 1,024, a few busy sandboxes would leave the node none."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))


@asynccontextmanager
async def way_out(control: socket.socket, access: Access) -> AsyncIterator[int]:
    """Serve the keeper's namespace. Gives the proxy's port there."""
    allowed = AllowList(access.allow_hosts)
    ports = await asyncio.to_thread(_host_ports, allowed)  # The kernel's table can take 15 ms to read.
    doors: dict[tuple[Address, int], Handler] = {
        (address, port): partial(forward, str(address), port) for address, port in ports
    }
    proxy_port = next(port for port in _PROXY_PORTS if (_LOOPBACK[0], port) not in doors)
    doors[_LOOPBACK[0], proxy_port] = Proxy(allowed, access.env).serve
    switchboard = _Switchboard()
    try:
        for (address, port), handler in doors.items():
            if listener := await new_socket(
                control, socket.AF_INET if address.version == 4 else socket.AF_INET6
            ):
                switchboard.listen(listener, (str(address), port), handler)
        yield proxy_port
    finally:
        await switchboard.close()


def pointers(port: int, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that send programs to the proxy."""
    url = f"http://127.0.0.1:{port}"
    usual = {"http_proxy": url, "https_proxy": url, "no_proxy": _OWN_SERVERS}
    # The JVM reads none of those.
    java = [
        *(f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https")),
        "-Dhttp.nonProxyHosts=localhost|127.0.0.1|[::1]|*.localhost",
        "-Daether.connector.http.useSystemProperties=true",  # For Maven 3.9.
    ]
    return (
        usual
        | {name.upper(): value for name, value in usual.items()}
        | {"NODE_USE_ENV_PROXY": "1"}
        | {"JAVA_TOOL_OPTIONS": " ".join([env.get("JAVA_TOOL_OPTIONS", ""), *java]).strip()}
    )


class _Switchboard:
    def __init__(self) -> None:
        self._sockets: set[socket.socket] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(MAX_CONNECTIONS)

    def listen(self, listener: socket.socket, address: tuple[str, int], handler: Handler) -> None:
        self._sockets.add(listener)
        with suppress(OSError):  # ::1 is missing where IPv6 is off. The port then stays closed.
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            listener.setblocking(False)
            self._tasks.add(asyncio.create_task(self._accept(listener, handler)))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            for each in self._sockets:
                each.close()

    async def _accept(self, listener: socket.socket, handler: Handler) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.1)  # Out of descriptors, for now.
                continue
            self._sockets.add(connection)
            await self._room.acquire()
            task = asyncio.create_task(self._serve(connection, handler))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, connection: socket.socket, handler: Handler) -> None:
        self._sockets.discard(connection)
        try:
            with suppress(OSError):
                stream = await asyncio.open_connection(sock=connection)
                try:
                    await handler(stream)
                finally:
                    stream[1].close()
        finally:
            self._room.release()


def _host_ports(allowed: AllowList) -> set[tuple[Address, int]]:
    """The listed loopback ports. An address without a port stands for those that are in use now."""
    found = set()
    for address in _LOOPBACK:
        listed = allowed.listed_ports(address)
        in_use = _listening_ports(address) if None in listed else set()
        found |= {(address, port) for port in listed | in_use if port}
    return found


def _listening_ports(address: Address) -> set[int]:
    # psutil.net_connections() would also read every descriptor of every process.
    ports = set()
    for table in filter(Path.exists, map(Path, ["/proc/net/tcp", "/proc/net/tcp6"])):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == _LISTENING:
                host, port = row[1].split(":")
                packed = b"".join(
                    int(host[n : n + 8], 16).to_bytes(4, sys.byteorder) for n in range(0, len(host), 8)
                )
                family = socket.AF_INET if len(packed) == 4 else socket.AF_INET6
                bound = parse_address(socket.inet_ntop(family, packed))
                if bound == address or (bound.is_unspecified and bound.version >= address.version):
                    ports.add(int(port, 16))
    return ports
