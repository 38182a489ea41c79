"""Namespaces that all of one confinement's sandboxes start from: a network and overlay mounts in common.

A supervisor that runs nothing holds them open. It mounts the overlays itself, since few bubblewraps can, and
since a mount for each process would give two processes different views of one folder.
"""

import asyncio
import shutil
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from tempfile import mkdtemp
from typing import NamedTuple

from taskyard_node.contract import Layer
from taskyard_node.sandbox import supervisor
from taskyard_node.sandbox.process import SUPERVISOR_COMMAND, SupervisorLost, local_supervisor

_FLAGS = ("--unshare-user", "--unshare-net", "--cap-add", "ALL", "--die-with-parent", "--dev-bind", "/", "/")


class _Holder(NamedTuple):
    stack: AsyncExitStack
    control: socket.socket


class Namespaces:
    def __init__(self) -> None:
        self._keeps_spare = False
        self._spare: asyncio.Task[_Holder] | None = None

    @asynccontextmanager
    async def prewarming(self) -> AsyncIterator[None]:
        """From their first use on, have the next ones ready, for their supervisor takes 20 ms to start."""
        self._keeps_spare = True
        try:
            yield
        finally:
            self._keeps_spare = False
            if holder := await self._take_spare():
                await holder.stack.aclose()

    @asynccontextmanager
    async def open(
        self, bwrap: str, layers: Sequence[Layer]
    ) -> AsyncIterator[tuple[socket.socket, list[str]]]:
        """Returns the socket to their supervisor, and the start of a command that runs in them."""
        if not (nsenter := shutil.which("nsenter")):
            raise SupervisorLost("nsenter is not installed: install util-linux")
        # The kernel refuses a work folder that a volatile mount has used.
        folders = [
            str(path) for each in layers for path in (each.lower, each.upper, mkdtemp(dir=each.scratch))
        ]
        stack, control = await self._take_spare() or await _start(bwrap)
        async with stack:
            loop = asyncio.get_running_loop()
            await loop.sock_sendall(control, supervisor.MOUNT + supervisor.pack(folders))
            if not (answer := (await loop.sock_recv(control, 1024)).decode().strip()):
                raise EOFError
            if not answer.isdecimal():
                raise SupervisorLost(f"an overlay cannot be mounted: {answer}")
            if self._keeps_spare and not self._spare:
                self._spare = asyncio.create_task(_start(bwrap))
            yield (
                control,
                [nsenter, "--target", answer, "--user", "--mount", "--net", "--preserve-credentials"],
            )

    async def _take_spare(self) -> _Holder | None:
        spare, self._spare = self._spare, None
        with suppress(OSError):
            if spare and (holder := await spare):
                with suppress(BlockingIOError):
                    holder.control.recv(1, socket.MSG_PEEK)  # It answers only if the supervisor has died.
                    await holder.stack.aclose()
                    return None
                return holder
        return None


async def _start(bwrap: str) -> _Holder:
    stack, command = AsyncExitStack(), [bwrap, *_FLAGS, "--", *SUPERVISOR_COMMAND, "host"]
    control, _ = await stack.enter_async_context(local_supervisor(command, {}))
    return _Holder(stack, control)
