"""Fresh servers with durable commits, the same for every system."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.postgres import Postgres
from tests.support.programs import ROOT, need
from tests.support.waiting import until
from tests.support.yard import free_port


@contextmanager
def fresh_database(delay: float) -> Iterator[tuple[str, dict[str, int]]]:
    """Its URL and its processes. `delay` is the seconds added to each round trip."""
    with Postgres(shared_buffers="512MB") as server:
        if not delay:
            yield server.url(), {"postgres": server.pid}
            return
        # A process of its own, or it would share the submitter's interpreter lock.
        command = [sys.executable, "-m", "tests.support.proxy", server.address, str(delay)]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as proxy:
            try:
                url = server.url(address=proxy.stdout.readline().strip())
                yield url, {"postgres": server.pid, "proxy": proxy.pid}
            finally:
                proxy.kill()


@contextmanager
def fresh_redis(folder: Path) -> Iterator[tuple[str, dict[str, int]]]:
    """Its URL and its processes."""
    port = free_port()
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    command = [need("redis-server"), "--bind", "127.0.0.1", "--port", str(port), *durable]

    def is_listening() -> bool:
        assert server.poll() is None, f"Redis exited:\n{log.read_text()}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    log = folder / "redis.log"
    with log.open("wb") as output, subprocess.Popen(command, cwd=folder, stdout=output) as server:
        try:
            until(is_listening, "Redis to accept connections")
            yield f"redis://127.0.0.1:{port}", {"redis": server.pid}
        finally:
            server.kill()
