"""The same fresh PostgreSQL server for every system."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.postgres import Postgres
from tests.support.programs import ROOT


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
