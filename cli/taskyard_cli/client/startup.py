"""How `taskyard up` tells other commands that it is starting, so that they wait for it.

It locks one byte of a file while it runs and the next once it is ready. Locks end with their
process, so nothing stale is left after a crash.
"""

import os
import socket
import time

from taskyard.errors import failed_precondition
from taskyard.home import DEFAULT_ADDRESS, Home
from taskyard_cli.output.printing import note

_RUNNING, _READY = 0, 1
# A shell starts `taskyard up &` and the next command at once, so the lock may be yet to come.
_GRACE_SECONDS = 1.5
_LONGEST_START_SECONDS = 60


class StartupLock:
    def __init__(self, home: Home) -> None:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = os.open(home.path / "up.lock", os.O_RDWR | os.O_CREAT, 0o600)
        if not _lock(self._file, _RUNNING, os.F_TLOCK):
            raise failed_precondition(
                f"`taskyard up` is already running in {home.path}: use that one, or set another TASKYARD_HOME"
            )

    def mark_ready(self) -> None:
        _lock(self._file, _READY, os.F_TLOCK)


def wait_for_up() -> None:
    """Return once this home's `taskyard up` is ready, or it is clear that none is starting."""
    if os.environ.get("TASKYARD_ADDRESS"):
        return
    started, told = time.monotonic(), False
    while not _held(home := Home(), _READY):
        waited = time.monotonic() - started
        if not _held(home, _RUNNING):
            if waited > _GRACE_SECONDS or _served_otherwise(home):
                return
        elif waited > _LONGEST_START_SECONDS:
            return
        elif waited > 3 and not told:
            told = True
            note("Waiting for `taskyard up` to start", "dim")
        time.sleep(0.02)


def _served_otherwise(home: Home) -> bool:
    if not home.get("token"):
        return False
    host, _, port = str(home.get("address", DEFAULT_ADDRESS)).rpartition(":")
    if host != "127.0.0.1" or not port.isdecimal() or int(port) > 65535:
        return True
    with socket.socket() as probe:
        probe.settimeout(_GRACE_SECONDS)
        return probe.connect_ex((host, int(port))) == 0


def _held(home: Home, byte: int) -> bool:
    try:
        with (home.path / "up.lock").open("rb") as file:
            return not _lock(file.fileno(), byte, os.F_TEST)
    except OSError:
        return False


def _lock(file: int, byte: int, action: int) -> bool:
    os.lseek(file, byte, os.SEEK_SET)
    try:
        os.lockf(file, action, 1)
    except (BlockingIOError, PermissionError):
        return False
    return True
