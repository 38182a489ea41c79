"""The other half of `isolation = "container"`: gives each of the node's connections to a new supervisor."""

import json
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from taskyard.errors import failed_precondition, invalid
from taskyard_node.limits.gauge import Reading
from taskyard_node.sandbox import scratch, supervisor
from taskyard_node.sandbox.container import FIRST, GAUGE, REFUSED, WELCOME, peer_uid
from taskyard_node.sandbox.process import SUPERVISOR_COMMAND

# A draining node starts a task's checks just after its agent ends.
_LINGER_SECONDS = 1.0
_REQUEST_SECONDS = 20
_ENDING_SECONDS = 2


class Runner:
    """Serves one user: `node_uid`, or else the first other user of its group who connects.

    The `shared` folders are cleared between one task and the next.
    """

    def __init__(
        self, path: Path, node_uid: int | None, tell: Callable[[str], None], shared: Sequence[Path] = ()
    ) -> None:
        if sys.platform != "linux":
            raise invalid('The runner needs Linux: use isolation = "host" here')
        if os.getuid() in (0, node_uid):
            raise invalid(
                f"As user {os.getuid()}, tasks could read the node's secrets: "
                "start the runner as a user of its own"
            )
        self._path = path
        self._node_uid = node_uid
        self._tell = tell
        self._shared = shared
        self._busy_at = 0.0
        self._supervisors: set[int] = set()

    def serve(self) -> None:
        """Until SIGINT, or until it is idle after SIGTERM."""
        supervisor.prctl(supervisor.PR_SET_CHILD_SUBREAPER, 1)
        supervisor.prctl(supervisor.PR_SET_DUMPABLE, 0)
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        stopping = False
        with self._listen() as listener:
            listening = _identity(self._path)
            self._tell(f"Running tasks as user {os.getuid()} for the node at {self._path}")
            try:
                while True:
                    ready, _, _ = select.select([listener.fileno(), woken], [], [], _LINGER_SECONDS)
                    if self._supervisors or woken in ready:
                        self._busy_at = time.monotonic()
                    if stopping and time.monotonic() - self._busy_at >= _LINGER_SECONDS:
                        return
                    if _identity(self._path) != listening:
                        raise failed_precondition(
                            f"{self._path} was removed or replaced: start the runner again"
                        )
                    if woken in ready:
                        stopping |= signal.SIGTERM in os.read(woken, 4096)
                        self._reap()
                    if listener.fileno() in ready:
                        self._accept(listener)
            finally:
                self._path.unlink(missing_ok=True)
                supervisor.signal_tree(signal.SIGKILL)

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        try:
            if self._path.is_socket():
                with socket.socket(socket.AF_UNIX) as probe:
                    if probe.connect_ex(str(self._path)) == 0:
                        raise failed_precondition(
                            f"A runner already listens at {self._path}: stop it, or use that one"
                        )
                self._path.unlink()
            os.umask(0o117)
            listener.bind(str(self._path))
        except OSError as error:
            raise invalid(
                f"Cannot listen at {self._path} ({error.strerror or error}): "
                "give a short path in a folder that this user can write"
            ) from None
        listener.listen(socket.SOMAXCONN)
        return listener

    def _accept(self, listener: socket.socket) -> None:
        try:
            with listener.accept()[0] as connection:
                uid = peer_uid(connection)
                if uid == os.getuid() or self._node_uid not in (None, uid):
                    connection.send(REFUSED)
                    return
                self._node_uid = uid
                connection.send(WELCOME)
                connection.settimeout(_REQUEST_SECONDS)
                if (request := connection.recv(1)) == GAUGE:
                    with connection.makefile("rb") as asked:
                        connection.sendall(json.dumps(Reading.take(json.loads(asked.readline()))).encode())
                elif request:
                    self._start_supervisor(connection, is_first=request == FIRST)
        except (ConnectionError, TimeoutError, ValueError):
            pass
        except OSError as error:
            self._tell(f"Cannot start a process ({error.strerror}): raise this container's limits")

    def _start_supervisor(self, connection: socket.socket, is_first: bool) -> None:
        if is_first and self._shared:
            end = time.monotonic() + _ENDING_SECONDS
            while self._supervisors and time.monotonic() < end:  # The last has answered, and is exiting.
                time.sleep(0.002)
                self._reap()
            if not self._supervisors:
                scratch.clear(self._shared, spare=self._path)
        connection.setblocking(True)
        actions = [(os.POSIX_SPAWN_DUP2, connection.fileno(), 0)]
        command = [*SUPERVISOR_COMMAND, "container"]
        self._supervisors.add(
            pid := os.posix_spawn(command[0], command, {}, file_actions=actions, setsid=True)
        )
        connection.send(pid.to_bytes(4))

    def _reap(self) -> None:
        """A supervisor that was killed or stopped cannot end its tree, which then falls to the runner."""
        orphaned = False
        with suppress(ChildProcessError):
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = change
                if os.WIFSTOPPED(status):
                    supervisor.send_signal(pid, signal.SIGKILL)
                else:
                    orphaned |= status != 0
                    self._supervisors.discard(pid)
        if orphaned:
            supervisor.signal_tree(signal.SIGKILL, spare=self._supervisors)


def _identity(path: Path) -> int:
    with suppress(OSError):
        return path.lstat().st_ino
    return 0
