"""The only connections out of a sandbox's empty network namespace.

The supervisor makes sockets inside the namespace and the node listens on them from outside. One is an HTTP
proxy. The others stand in for the loopback ports of the host that allow_hosts lists.
"""

import asyncio
import resource
import secrets
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from taskyard_common.security.addresses import Address, AllowList, entry_for, parse_address
from taskyard_node.contract import Access
from taskyard_node.machine.mirrors.settings import origin_of
from taskyard_node.sandbox.network.logins import MirrorLogins
from taskyard_node.sandbox.network.proxy import PROXY_USER, Proxy, forward
from taskyard_node.sandbox.network.routes import Routes, Stream
from taskyard_node.sandbox.process import new_socket

_PROXY_PORTS = range(61080, 65536)  # Above the ports that the kernel hands out.
_LOOPBACK = (parse_address("127.0.0.1"), parse_address("::1"))
_OWN_SERVERS = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"
# Each costs the node two descriptors. Further connections wait in the kernel's queue.
MAX_CONNECTIONS = 128
_LISTENING = "0A"
_MOST_REFUSALS = 5

Handler = Callable[[Stream], Awaitable[None]]


def allow_more_descriptors() -> None:
    """Under the usual soft limit of 1,024, a few busy sandboxes would leave the node none."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))


@asynccontextmanager
async def serve_egress(
    control: socket.socket, access: Access, logins: MirrorLogins | None
) -> AsyncIterator[int]:
    """Serve the supervisor's namespace. Returns the proxy's port there."""
    allowed = AllowList(access.allow_hosts)
    ports = await asyncio.to_thread(_host_ports, allowed)  # The kernel's table can take 15 ms to read.
    handlers: dict[tuple[Address, int], Handler] = {
        (address, port): partial(forward, str(address), port) for address, port in ports
    }
    proxy_port = next(port for port in _PROXY_PORTS if (_LOOPBACK[0], port) not in handlers)
    proxy = Proxy(Routes(allowed, access.env, access.gate), partial(_report, access.on_refused), logins)
    handlers[_LOOPBACK[0], proxy_port] = proxy.serve
    contexts = {}
    # Programs go to no proxy for a mirror on loopback.
    for address, port in ports:
        if logins and (mirror := logins.origin_at(str(address), port) or logins.origin_at("localhost", port)):
            handlers[address, port] = partial(proxy.serve_as, mirror)
            contexts[address, port] = logins.server_context(mirror)
    listeners = _Listeners()
    try:
        for (address, port), handler in handlers.items():
            if listener := await new_socket(
                control, socket.AF_INET if address.version == 4 else socket.AF_INET6
            ):
                listeners.listen(listener, (str(address), port), handler, contexts.get((address, port)))
        yield proxy_port
    finally:
        await listeners.close()


@asynccontextmanager
async def loopback_proxy(access: Access, logins: MirrorLogins | None) -> AsyncIterator[dict[str, str]]:
    """Outside the sandbox, where others share loopback. Returns the variables that lead to it."""
    env = access.env
    routes = Routes(None, env, access.gate, AllowList(access.allow_hosts))
    listeners, password = _Listeners(), secrets.token_hex(16)

    def serve(proxy: Proxy) -> int:
        listeners.listen(listener := socket.socket(), ("127.0.0.1", 0), proxy.serve)
        return int(listener.getsockname()[1])

    try:
        variables = {}
        # Java sends no password, so there is a proxy with none, unless others would gain a login by it.
        if access.gate and not routes.has_proxy_login:
            variables = proxy_variables(serve(Proxy(routes)), env)
        if logins or not variables:
            port = serve(Proxy(routes, logins=logins, password=password))
            url = f"http://{PROXY_USER}:{password}@127.0.0.1:{port}"
            variables |= _usual(url, "" if logins else _OWN_SERVERS)
        if not logins:
            yield variables
            return
        for name, url in logins.url_variables.items():
            if (origin := origin_of(url)) in logins.origins and origin:
                place = entry_for(origin.host, origin.port) + urlsplit(url).path
                variables[name] = f"http://127.0.0.1:{port}/{password}/{quote(place, '/%')}"
        if "Gradle" in logins.tools:
            options = _java(
                proxyHost="127.0.0.1", proxyPort=port, proxyUser=PROXY_USER, proxyPassword=password
            )
            variables["GRADLE_OPTS"] = f"{env.get('GRADLE_OPTS', '')} {options} -Dhttp.nonProxyHosts="
        yield variables
    finally:
        await listeners.close()


def how_to_allow(*entries: str) -> str:
    listed = ", ".join(f'"{entry}"' for entry in entries)
    return (
        f"add allow_hosts = [{listed}] at the top of the node's config, or with no config file "
        f"start the node with TASKYARD_NODE_ALLOW_HOSTS={','.join(entries)}"
    )


def once_each(tell: Callable[[str], None]) -> Callable[[str], None]:
    """A task chooses the hosts, and so could choose very many."""
    told: set[str] = set()

    def once(sentence: str) -> None:
        if sentence not in told and len(told) < _MOST_REFUSALS:
            told.add(sentence)
            tell(sentence)

    return once


def _report(tell: Callable[[str], None], host: str, port: int) -> None:
    entry = entry_for(host, port)
    tell(
        f"The sandbox blocked {entry}, which is not a public address. If you trust it, {how_to_allow(entry)}"
    )


def proxy_variables(port: int, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that send programs to the proxy."""
    # The JVM reads none of the usual ones.
    java = [
        env.get("JAVA_TOOL_OPTIONS", ""),
        _java(proxyHost="127.0.0.1", proxyPort=port),
        "-Dhttp.nonProxyHosts=localhost|127.0.0.1|[::1]|*.localhost",
        "-Daether.connector.http.useSystemProperties=true",  # For Maven 3.9.
    ]
    return _usual(f"http://127.0.0.1:{port}", _OWN_SERVERS) | {"JAVA_TOOL_OPTIONS": " ".join(java).strip()}


def _usual(url: str, direct: str) -> dict[str, str]:
    usual = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
    # Yarn from version 2 reads only its own.
    own = {"NODE_USE_ENV_PROXY": "1", "YARN_HTTPS_PROXY": url}
    return usual | {name.upper(): value for name, value in usual.items()} | own


def _java(**settings: object) -> str:
    return " ".join(
        f"-D{each}.{key}={value}" for each in ("http", "https") for key, value in settings.items()
    )


class _Listeners:
    def __init__(self) -> None:
        self._sockets: set[socket.socket] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(MAX_CONNECTIONS)

    def listen(
        self,
        listener: socket.socket,
        address: tuple[str, int],
        handler: Handler,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._sockets.add(listener)
        with suppress(OSError):  # ::1 is missing where IPv6 is off. The port then stays closed.
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            listener.setblocking(False)
            self._tasks.add(asyncio.create_task(self._accept(listener, handler, tls)))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            for each in self._sockets:
                each.close()

    async def _accept(self, listener: socket.socket, handler: Handler, tls: ssl.SSLContext | None) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.1)  # Out of descriptors, for now.
                continue
            self._sockets.add(connection)
            await self._room.acquire()
            task = asyncio.create_task(self._serve(connection, handler, tls))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, connection: socket.socket, handler: Handler, tls: ssl.SSLContext | None) -> None:
        self._sockets.discard(connection)
        try:
            with suppress(OSError):
                stream = await _accepted(connection, tls)
                try:
                    await handler(stream)
                finally:
                    stream[1].close()
        finally:
            self._room.release()


async def _accepted(connection: socket.socket, tls: ssl.SSLContext | None) -> Stream:
    """With a callback, the stream knows that it is the server's end when it starts TLS."""
    streams: list[Stream] = []
    protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), lambda *stream: streams.append(stream))
    await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection, ssl=tls)
    return streams[0]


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
