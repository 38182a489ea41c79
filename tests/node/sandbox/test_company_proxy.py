"""A sandbox behind a proxy that alone knows outside names, and what a task hears of blocked hosts."""

import asyncio
import socket
import ssl
import sys
from contextlib import suppress
from dataclasses import replace

import pytest

from taskyard_common.security import addresses
from taskyard_node.sandbox.network.gates import Narrow
from tests.node.sandbox.support import run
from tests.support.git_server import issue_certificates
from tests.support.http_server import LocalServer, QuietHandler
from tests.support.programs import need

NAMES = {"known.test": "127.0.0.2", "private.test": "127.0.0.3"}
SEND = """
import os, socket, sys
with socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].rpartition(":")[2]))) as proxy:
    proxy.sendall(sys.stdin.buffer.read())
    print(proxy.recv(12).decode())
"""


@pytest.fixture(autouse=True)
def no_outside_names(monkeypatch):
    need("curl")
    look_up = socket.getaddrinfo

    def numeric(host, port, *_, **__):
        return look_up(NAMES.get(host, host), port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", numeric)
    monkeypatch.setattr(addresses, "is_public", lambda address: str(address) == "127.0.0.2")


@pytest.fixture
async def company(access):
    """An access behind a proxy that answers for any host, and all that each connection sent to that."""
    received = []

    async def serve(reader, writer):
        sent = await reader.readuntil(b"\r\n\r\n")
        if sent.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
        if b"chunked" in sent:
            sent += await reader.readuntil(b"0\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n")
        received.append(sent)
        received[-1] += await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://me:canary@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield replace(access, env={"http_proxy": url, "https_proxy": url}), received


@pytest.mark.parametrize("host", ["outside.test", "known.test"])
async def test_the_proxy_is_asked_by_name(sandbox, company, host):
    access, received = company
    ran = await run(
        sandbox, access, f"curl -sp {host}:443; curl -s {host}/a?b; echo hi | curl -sT - {host}/c"
    )
    assert ran.out.split() == ["ok"] * 3
    assert [each.split(b" HTTP/")[0].decode() for each in received] == [
        f"CONNECT {host}:443",
        f"GET http://{host}/a?b",
        f"PUT http://{host}/c",
    ]
    assert all(b"Proxy-Authorization: Basic bWU6Y2FuYXJ5" in each for each in received)
    assert received[2].endswith(b"3\r\nhi\n\r\n0\r\n\r\n")


async def test_private_addresses_and_names_are_still_refused(sandbox, company):
    access, received = company
    hosts = ["127.0.0.3", "private.test", "wiki", "db.internal", "a.localhost", "127.0.0.3."]
    for flags in ("-s", "-sp"):
        curl = f"curl {flags} --noproxy '' -o /dev/null -w '%{{http_code}}%{{http_connect}} '"
        ran = await run(sandbox, access, "; ".join(f"{curl} {host}" for host in hosts))
        assert ["403" in each for each in ran.out.split()] == [True] * len(hosts)
    assert received == []
    assert (await run(sandbox, replace(access, allow_hosts=["wiki"]), "curl -s wiki")).out == "ok\n"


async def test_no_second_request_rides_on_the_first(sandbox, company):
    access, received = company
    second = b"GET http://private.test/ HTTP/1.1\r\n\r\n"
    for rest, status in [(b"\r\n" + second, "200"), (b"A: b\n\n" + second, "400")]:
        ran = await run(
            sandbox, access, [sys.executable, "-c", SEND], b"GET http://a.test/ HTTP/1.1\r\n" + rest
        )
        assert ran.out.split() == ["HTTP/1.1", status]
    assert len(received) == 1 and b"private" not in received[0]


async def test_each_blocked_host_is_named_once_with_the_line_to_add(sandbox, access):
    said = []
    command = "curl -s private.test; curl -sp private.test; curl -s '127.0.0.3:[1-50]'"
    await run(sandbox, replace(access, on_refused=said.append), command)
    assert len(said) == len(set(said)) == 5
    assert 'allow_hosts = ["private.test:80"]' in said[0]
    assert "TASKYARD_NODE_ALLOW_HOSTS=private.test:80" in said[0]


class SharedServer(QuietHandler):
    """Any tunnel leads to it, and it has a certificate for each site."""

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with (
            suppress(OSError),
            self.server.sites.wrap_socket(self.connection.dup(), server_side=True) as inner,
        ):
            SharedServer(inner, self.client_address, self.server)

    def do_GET(self):
        self.reply(200, content=f"{self.headers['host']}\n".encode())


async def test_a_tunnel_to_an_admitted_host_serves_no_other_site(sandbox, access, tmp_path):
    told = []
    gate = Narrow(told.append, "")
    gate.allow(["a.example", "b.example"])
    issue_certificates(tmp_path, "DNS:*.example")
    with LocalServer(SharedServer) as server:
        server.sites = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        server.sites.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
        curl = "curl -sk --connect-to ::a.example:443 https://{}.example/"
        script = "; ".join([*map(curl.format, "abc"), f"{curl.format('a')} --tls-max 1.2"])
        ran = await run(sandbox, replace(access, env={"https_proxy": server.url}, gate=gate), script)
    assert ran.out.split() == ["a.example", "b.example", "a.example"]
    assert gate.refused_since(0) == ["c.example:443"] and "c.example" in told[0]
