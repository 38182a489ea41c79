"""The node's side of the tests of shared namespaces. It can run as any user, and asserts as it goes."""

import asyncio
import sys
from pathlib import Path

from taskyard_node.contract import Layer
from tests.node.sandbox.support import access_in, isolation_in, run, write

SERVE = """import socket
server = socket.create_server(("127.0.0.1", 8000))
print("up", flush=True)
server.accept()[0].sendall(open("installed/file", "rb").read())"""
ASK = 'import socket; print(socket.create_connection(("127.0.0.1", 8000)).recv(99).decode(), end="")'


async def printed(confinement, *argv):
    async with confinement.spawn(argv) as process:
        return (await process.stdout.read()).decode()


async def main(folder):
    isolation, lower = isolation_in(folder), folder / "lower, with: signs"
    assert await isolation.has_overlays()
    write(lower / "installed/file", "prepared\n")
    write(lower / "installed/other")
    one, two = (
        access_in(
            folder / name, layers=[Layer(lower, folder / name / "work", folder / name)], shared_network=True
        )
        for name in ("one", "two")
    )
    write(one.cwd / "tracked/file")
    async with (
        isolation.confine(one) as first,
        isolation.confine(two) as second,
        first.spawn([sys.executable, "-c", SERVE]) as server,
        second.spawn([sys.executable, "-c", SERVE]) as same_port,
    ):
        assert await server.stdout.readline() == await same_port.stdout.readline() == b"up\n"
        change = "echo changed > installed/file && rm installed/other && mv tracked moved && ls installed"
        assert await printed(first, "sh", "-c", change) == "file\n"
        assert await printed(first, sys.executable, "-c", ASK) == "changed\n"
        assert await printed(second, sys.executable, "-c", ASK) == "prepared\n"
        rights = f"grep CapEff /proc/self/status; ls '{lower}' {two.cwd}"
        assert (await printed(first, "sh", "-c", rights)).split() == ["CapEff:", "0" * 16]
    assert (lower / "installed/file").read_text() == "prepared\n" and (lower / "installed/other").exists()
    assert (one.cwd / "moved/file").exists()
    assert (await run(isolation, one, "cat installed/*")).out == "changed\n"


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
