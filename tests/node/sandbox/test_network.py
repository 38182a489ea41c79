"""A sandbox's network, against servers that these tests start on loopback."""

import asyncio
import socket
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest

from taskyard_common.security import addresses
from tests.node.sandbox.support import run, write
from tests.support.git_server import SshGitServer
from tests.support.http_server import LocalServer, QuietHandler
from tests.support.programs import need
from tests.support.repos import make_repo

# Loopback too, but the sandbox reaches it only through the proxy, as it does the internet.
FAR = "127.0.0.2"
OWN_SERVER = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.handle_request).start()
print(urllib.request.urlopen(f"http://localhost:{server.server_port}").status)
"""


class Echo(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.paths.append(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0))) or f"{self.server.url}\n".encode()
        self.reply(200, content=body)

    do_POST = do_GET


@contextmanager
def serving(address):
    need("curl")
    with LocalServer(Echo, address) as server:
        server.paths, server.host = [], f"{address}:{server.server_port}"
        yield server


@pytest.fixture
def far_is_public(monkeypatch):
    monkeypatch.setattr(addresses, "is_public", lambda address: str(address) == FAR)


async def test_the_hosts_loopback_is_closed_by_every_route(sandbox, access):
    with serving("127.0.0.1") as server:
        assert (await run(sandbox, access, f"curl -s {server.url}")).status == 7
        for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433"):
            url = f"http://{host}:{server.server_port}"
            ran = await run(sandbox, access, f"curl -s --noproxy '' '{url}'; curl -sSp --noproxy '' '{url}'")
            assert "add it to allow_hosts" in ran.out
            assert "403" in ran.err
    assert server.paths == []
    interfaces = await run(
        sandbox, access, "tail -n +3 /proc/net/dev | cut -d: -f1; tail -n +2 /proc/net/route"
    )
    assert "lo" in interfaces.out.split()
    assert "00000000" not in interfaces.out


async def test_listed_loopback_ports_are_open_and_own_servers_still_work(sandbox, access):
    with serving("127.0.0.1") as listed, serving("127.0.0.1") as other:
        both = f"curl -s {listed.url}; curl -s {other.url}"
        for entry, expected in [(listed.host, [listed.url]), ("127.0.0.1", [listed.url, other.url])]:
            allowed = replace(access, allow_hosts=[entry])
            assert (await run(sandbox, allowed, both)).out.split() == expected
            assert (await run(sandbox, allowed, [sys.executable, "-c", OWN_SERVER])).out == "200\n"


async def test_a_public_address_is_reached_through_the_proxy(sandbox, access, far_is_public):
    (access.cwd / "big").write_bytes(body := bytes(range(256)) * 2**14)
    with serving(FAR) as first, serving(FAR) as second:
        ran = await run(sandbox, access, f"curl -s '{first.url}/a?b=c' {second.url}; curl -sp {first.url}")
        assert ran.out.split() == [first.url, second.url, first.url]
        assert first.paths == ["/a?b=c", "/"]
        await run(sandbox, access, f"curl -s --data-binary @big -o back {first.url}")
        assert (access.cwd / "back").read_bytes() == body
        assert (await run(sandbox, access, f"curl -s --noproxy '*' {first.url}")).status == 7
        many = await run(
            sandbox, access, f"curl -sZ --parallel-immediate --parallel-max 200 '{second.url}/[1-200]'"
        )
        assert many.out.count(second.url) == 200
    assert "Cannot connect" in (await run(sandbox, access, f"curl -s {first.url}")).out
    assert "This is a proxy" in (await run(sandbox, access, 'curl -s "$http_proxy"')).out


async def test_the_nodes_own_proxy_is_used_and_its_login_stays_outside(sandbox, access, far_is_public):
    heads = []

    async def upstream(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nrelayed")
        writer.close()

    async with await asyncio.start_server(upstream, "127.0.0.1", 0) as server:
        url = f"http://me:canary@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        env = {"http_proxy": url, "https_proxy": url}
        with serving(FAR) as far:
            ran = await run(sandbox, access, f"curl -sp {far.url}; env | grep canary", env=env)
            direct = await run(sandbox, access, f"curl -s {far.url}", env=env | {"no_proxy": f"a, {FAR}"})
    assert (ran.out, direct.out) == ("relayed", f"{far.url}\n")
    assert heads[0].startswith(f"CONNECT {far.host} ".encode())
    assert b"Basic bWU6Y2FuYXJ5" in heads[0]


async def test_git_clones_over_ssh_from_a_public_address_only(sandbox, access, tmp_path, monkeypatch):
    server = SshGitServer(tmp_path / "ssh")
    server.address = FAR
    with server:
        url = server.host(make_repo(tmp_path / "repo", {"big": "0123456789" * 10**5}))
        ssh = f"ssh -i '{server.key}' -oUserKnownHostsFile={server.known_hosts}"
        given = {"env": {"GIT_SSH_COMMAND": ssh}, "readable": [server.key, server.known_hosts]}
        assert "add it to allow_hosts" in (await run(sandbox, access, f"git clone {url}", **given)).err
        monkeypatch.setattr(addresses, "is_public", lambda address: str(address) == FAR)
        ran = await run(sandbox, access, f"git clone -q {url} && wc -c < app/big", **given)
    assert ran.out.split() == ["1000000"], ran


async def test_maven_reaches_a_public_repository(sandbox, access, far_is_public, monkeypatch):
    look_up = socket.getaddrinfo  # The JVM goes to no proxy for an address that looks like loopback.
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *more, **named: look_up(FAR, *more, **named))
    with serving(FAR) as server:
        mirror = f"<mirror><mirrorOf>*</mirrorOf><url>http://far.test:{server.server_port}</url></mirror>"
        write(access.cwd / "settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
        env = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
        ran = await run(sandbox, access, [need("mvn"), "-B", "-s", "settings.xml", "a:b:1:c"], env=env)
    assert "/a/b/1/b-1.pom" in server.paths, ran
    assert "-XX:TieredStopAtLevel=1" in ran.err


async def test_connections_that_open_together_share_one_look_up(monkeypatch):
    real, asked, answer = socket.getaddrinfo, [], threading.Event()

    def slow(host, *more, **named):
        asked.append(host)
        answer.wait()
        return real(FAR, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", slow)
    leaving, *staying = (asyncio.create_task(addresses.look_up("files.test", 443)) for _ in range(40))
    await asyncio.sleep(0)
    leaving.cancel()
    answer.set()
    assert {str(found) for (found,) in await asyncio.gather(*staying)} == {FAR}
    assert len(asked) == 1
    await addresses.look_up("files.test", 443)
    assert len(asked) == 2


async def test_look_ups_that_nobody_waits_for_hold_up_no_others(monkeypatch):
    real, asked, answer = socket.getaddrinfo, [], threading.Event()

    def slow(host, *more, **named):
        asked.append(host)
        answer.wait()
        return real(FAR, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", slow)
    leaving = [asyncio.create_task(addresses.look_up(f"{number}.test", 443)) for number in range(200)]
    await asyncio.sleep(0)
    for each in leaving:
        each.cancel()
    await asyncio.wait(leaving)
    answer.set()
    await addresses.look_up("files.test", 443)
    assert len(asked) <= 17
