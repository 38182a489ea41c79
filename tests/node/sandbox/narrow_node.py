"""The node's side of the test of a container's narrow network. It asserts as it goes."""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path

from taskyard_node.sandbox import Isolation
from taskyard_node.sandbox.network.gates import Narrow
from tests.node.sandbox.support import access_in, run
from tests.support.machines import SERVER

WAYS_OUT = f"""
import os, socket
there = "{SERVER}", 8000

def direct():
    with socket.socket() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 500)
        connection.connect(there)

def rebound():
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"cable")
        connection.connect(there)

def udp():
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"data", there)

def ipv6():
    socket.socket(socket.AF_INET6).connect(("::ffff:{SERVER}", 8000))

def own_server():
    with socket.create_server(("", 0)) as server:
        socket.create_connection(("localhost", server.getsockname()[1])).close()

def flags():
    made = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    assert not os.get_blocking(made.fileno()) and not made.get_inheritable()

for way in (direct, rebound, udp, ipv6, own_server, flags):
    try:
        way()
        print(way.__name__)
    except OSError:
        pass
"""
FETCH = f"""
class Fetch {{ public static void main(String[] a) throws Exception {{
    System.out.print(new java.net.URL("http://{SERVER}:8000/").openStream().read() > 0);
}} }}
"""


async def main(volume):
    isolation = Isolation("container", volume / "state", runner_socket=volume / "runner.sock")
    access = access_in(volume / "state/attempts/one")
    narrow = replace(access, gate=Narrow(print, ""), allow_hosts=[SERVER])
    (access.cwd / "Fetch.java").write_text(FETCH)
    ran = await run(isolation, access, [sys.executable, "-c", WAYS_OUT])
    assert ran.out.split() == ["direct", "rebound", "udp", "ipv6", "own_server", "flags"], ran
    ran = await run(isolation, narrow, [sys.executable, "-c", WAYS_OUT])
    assert ran.out.split() == ["own_server", "flags"], ran
    ran = await run(isolation, narrow, f"curl -fso /dev/null http://{SERVER}:8000/ && java Fetch.java")
    assert ran.out == "true", ran
    ran = await run(
        isolation, replace(narrow, env={**narrow.env, "GRADLE_OPTS": "-Xmx1g"}), "echo $GRADLE_OPTS"
    )
    assert ran.out == "-Xmx1g -Dorg.gradle.daemon=false\n", ran


asyncio.run(main(Path(sys.argv[1])))
