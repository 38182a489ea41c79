"""Tasks run as another user, in the container where `taskyard runner` listens.

The two users have a group in common and pass files through it. Each opens its own files to that group:
the node before a process starts, and the supervisor after the process's tree has ended.
"""

import asyncio
import json
import os
import socket
import stat
import struct
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from taskyard._transport.channels import backoff
from taskyard_node.contract import Access
from taskyard_node.limits.gauge import Reading
from taskyard_node.sandbox import loopback_only, walls
from taskyard_node.sandbox.network.gates import Narrow
from taskyard_node.sandbox.process import Launch, SupervisorLost
from taskyard_node.sandbox.supervisor import LOOPBACK_ONLY, RESTRICT, pack, share
from taskyard_node.sandbox.variables import writable_paths
from taskyard_node.storage.folders import in_thread

WELCOME, REFUSED = b"1", b"!"
# What the node asks for: a supervisor while it has no other, one more, or a Reading.
FIRST, ANOTHER, GAUGE = b"f", b"a", b"g"
_TIMEOUT_SECONDS = 20
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


class Container:
    def __init__(self, state_dir: Path, runner_socket: Path | None) -> None:
        self._state_dir = state_dir
        self._socket = runner_socket
        self._has_answered = False
        self._doors = walls.Doors(state_dir)
        self._landlock = walls.landlock_version()
        self._can_narrow = loopback_only.is_possible()
        self._launched = 0
        self._asking = asyncio.Lock()
        self._shared_at: dict[Path, int] = {}

    @asynccontextmanager
    async def launch(self, argv: Sequence[str], access: Access) -> AsyncIterator[Launch]:
        with ExitStack() as stack:
            control = stack.enter_context(socket.socket(socket.AF_UNIX))
            group = await self._connect(control)
            writable = [path.resolve() for path in writable_paths(access)]
            try:
                async with self._asking:
                    pid = await self._ask(control, ANOTHER if self._launched else FIRST)
                    self._launched += 1
                stack.callback(self._count_ended)
                stack.enter_context(self._doors.needed_for([*access.readable, *writable_paths(access)]))
                await in_thread(self._open_to, group, access)
                shared = [str(group)]
                for path in writable:
                    shared += [str(path), str(self._shared_at.get(path, 0))]
                # First, since it imports a file that the walls may hide.
                narrow = LOOPBACK_ONLY * (self._can_narrow and isinstance(access.gate, Narrow))
                orders = narrow + self._walls(access)
                env = _trust_repositories(access.env)
                if narrow:  # A daemon that stays keeps its locks until it is asked for them, by UDP.
                    env["GRADLE_OPTS"] = f"{access.env.get('GRADLE_OPTS', '')} -Dorg.gradle.daemon=false"
                yield Launch(control, pid, env, shared, orders)
            except (ConnectionError, EOFError):
                raise SupervisorLost("The runner dropped the connection: see the runner's log") from None

    async def read_gauge(self, roots: Collection[int]) -> Reading:
        """The runner's container has its own limits, and processes that the node cannot see."""
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_unix_connection(str(self._socket))
            try:
                writer.write(GAUGE + json.dumps(list(roots)).encode() + b"\n")
                return Reading.parse((await reader.read()).removeprefix(WELCOME))
            except ValueError:
                raise ConnectionError from None
            finally:
                writer.close()

    async def _ask(self, control: socket.socket, request: bytes) -> int:
        """Returns the new supervisor's pid."""
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(control, request)
        if not (answer := await loop.sock_recv(control, 4)):
            raise EOFError
        return int.from_bytes(answer)

    def _count_ended(self) -> None:
        self._launched -= 1

    def _walls(self, access: Access) -> bytes:
        if self._landlock < walls.LANDLOCK_FOR_FILES:
            return b""
        closed = [self._state_dir, *filter(None, [self._socket])]
        rules = walls.landlock_rules(closed, [*access.readable, *access.programs], writable_paths(access))
        return RESTRICT + pack(["scopes" * (self._landlock >= walls.LANDLOCK_FOR_SIGNALS), *rules])

    async def sweep(self) -> None:
        await asyncio.to_thread(_close_to_others, self._state_dir)

    def share(self, folder: Path) -> bool:
        """For a checkout with no file of a task's in it. From now on only its changed folders are read."""
        if self._socket and self._socket.exists():
            for gone in [path for path in self._shared_at.copy() if not path.exists()]:
                self._shared_at.pop(gone, None)
            share(str(folder), self._socket.stat().st_gid, since=self._shared_at.get(folder, 0))
            os.utime(folder)  # For the time by the file system's clock.
            self._shared_at[folder] = folder.stat().st_ctime_ns
        return True

    async def _connect(self, control: socket.socket) -> int:
        """Reach the runner. Returns the group that the two users share."""
        if self._socket is None:
            raise SupervisorLost(
                'isolation = "container" needs a runner: start `taskyard runner --socket PATH` as another '
                "user, and set TASKYARD_NODE_RUNNER_SOCKET to that path"
            )
        loop = asyncio.get_running_loop()
        control.setblocking(False)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await self._dial(control)
                if peer_uid(control) in (os.getuid(), 0):
                    raise SupervisorLost(
                        f"The runner has user id {peer_uid(control)}, so tasks could read the node's "
                        "secrets: run it as a user of its own"
                    )
                greeting = await loop.sock_recv(control, 1)
            group = self._socket.stat().st_gid
        except OSError as error:
            raise SupervisorLost(
                f"No runner answers at {self._socket} ({error.strerror or 'timed out'}): start "
                "`taskyard runner --socket PATH` there, as another user in the node's group"
            ) from None
        if greeting != WELCOME:
            raise SupervisorLost(f"The runner refuses this node: start it with --node-uid {os.getuid()}")
        self._has_answered = True
        return group

    async def _dial(self, control: socket.socket) -> None:
        """Wait for a runner that is restarting, or each task that came meanwhile would spend an attempt."""
        for pause in backoff():
            try:
                await asyncio.get_running_loop().sock_connect(control, str(self._socket))
                return
            except (FileNotFoundError, ConnectionRefusedError):
                if not self._has_answered:
                    raise
            await asyncio.sleep(pause)

    def _open_to(self, group: int, access: Access) -> None:
        for bits, paths in ((0o050, access.readable), (0o070, writable_paths(access))):
            for path in paths:
                # The operator's own folders keep the rights that the operator gave them.
                if path.is_relative_to(self._state_dir) and path.resolve() == path:
                    share(str(path), group, bits, self._shared_at.get(path, 0))
                    for folder in path.parents:
                        if folder.is_relative_to(self._state_dir):
                            _let_through(folder, group)


def _let_through(folder: Path, group: int) -> None:
    status = folder.stat()
    if status.st_uid == os.getuid() and not (status.st_gid == group and status.st_mode & stat.S_IXGRP):
        os.chown(folder, -1, group)
        folder.chmod(stat.S_IMODE(status.st_mode) & ~_OTHERS | stat.S_IXGRP)


def _close_to_others(state_dir: Path) -> None:
    """Kubernetes opens a whole volume to the pod's group when it mounts it, the node's clones included."""
    for folder, _, files in os.walk(state_dir):
        for path in (Path(folder, name) for name in (".", *files)):
            with suppress(OSError, NotImplementedError):  # The second error is for a symbolic link.
                status = path.lstat()
                if status.st_uid == os.getuid() and status.st_mode & _OTHERS:
                    path.chmod(stat.S_IMODE(status.st_mode) & ~_OTHERS, follow_symlinks=False)


def _trust_repositories(env: Mapping[str, str]) -> dict[str, str]:
    """Git refuses a repository that another user owns, and the node owns the workdir."""
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "safe.directory",
        f"GIT_CONFIG_VALUE_{count}": "*",
    }
