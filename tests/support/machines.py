"""Two network namespaces with a cable between them."""

import os
import secrets
import subprocess
from contextlib import contextmanager

from tests.support.programs import missing, need

SERVER, OTHER = "192.0.2.1", "192.0.2.2"


@contextmanager
def two_machines():
    """For each, what to put before a command to run it there."""
    if os.geteuid():
        missing("making a network namespace needs root")
    ip, names = need("ip"), [f"taskyard-{secrets.token_hex(4)}" for _ in range(2)]

    def run(*arguments):
        subprocess.run([ip, *arguments], check=True)

    try:
        for name in names:
            run("netns", "add", name)
        run("-n", names[0], "link", "add", "cable", "type", "veth", "peer", "cable", "netns", names[1])
        for name, address in zip(names, (SERVER, OTHER), strict=True):
            run("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for device in ("lo", "cable"):
                run("-n", name, "link", "set", device, "up")
        yield [[ip, "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run([ip, "netns", "delete", name], check=False)
