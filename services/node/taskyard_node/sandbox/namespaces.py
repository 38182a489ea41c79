"""Namespaces that all of one confinement's sandboxes start from: a network and overlay mounts in common.

A keeper that runs nothing holds them open. It mounts the overlays itself, since few bubblewraps can, and
since a mount for each process would give two processes different views of one folder.
"""

import asyncio
import shutil
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from tempfile import mkdtemp

from taskyard_node.contract import Layer
from taskyard_node.sandbox import keeper
from taskyard_node.sandbox.process import KEEPER_COMMAND, KeeperLost, local_keeper

_FLAGS = ("--unshare-user", "--unshare-net", "--cap-add", "ALL", "--die-with-parent", "--dev-bind", "/", "/")


@asynccontextmanager
async def shared_namespaces(
    bwrap: str, layers: Sequence[Layer]
) -> AsyncIterator[tuple[socket.socket, list[str]]]:
    """Gives the socket to their keeper, and the start of a command that runs in them."""
    if not (nsenter := shutil.which("nsenter")):
        raise KeeperLost("nsenter is not installed: install util-linux")
    # The kernel refuses a work folder that a volatile mount has used.
    folders = [str(path) for each in layers for path in (each.lower, each.upper, mkdtemp(dir=each.scratch))]
    async with local_keeper([bwrap, *_FLAGS, "--", *KEEPER_COMMAND, "host"], {}) as control:
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(control, keeper.MOUNT + keeper.pack(folders))
        if not (answer := (await loop.sock_recv(control, 1024)).decode().strip()):
            raise EOFError
        if not answer.isdecimal():
            raise KeeperLost(f"an overlay cannot be mounted: {answer}")
        yield control, [nsenter, "--target", answer, "--user", "--mount", "--net", "--preserve-credentials"]
