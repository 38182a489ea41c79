"""No confinement: processes run as the node's user, and only their ending is assured."""

import asyncio
import hashlib
import itertools
import os
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from taskyard_node.contract import Access
from taskyard_node.sandbox.process import SUPERVISOR_COMMAND, Launch, local_supervisor

# Finds a tree whose supervisor was killed. Its value is the state folder's hash, the node's pid and a serial.
MARK = "TASKYARD_PROCESS_TREE"
_serials = itertools.count()


class Host:
    def __init__(self, state_dir: Path) -> None:
        self._folder = hashlib.sha256(os.fsencode(state_dir)).hexdigest()[:16]
        self._node = _identity(os.getpid())

    @asynccontextmanager
    async def launch(self, argv: Sequence[str], access: Access) -> AsyncIterator[Launch]:
        mark = f"{self._folder} {self._node} {next(_serials)}"
        launch = None
        try:
            async with local_supervisor([*SUPERVISOR_COMMAND, "host"], {MARK: mark}) as (control, pid):
                yield (launch := Launch(control, pid, {MARK: mark}))
        finally:
            # Only on Linux does a supervisor adopt orphans.
            if launch and not (launch.ended_cleanly and sys.platform == "linux"):
                await asyncio.to_thread(_kill_marked, lambda found: found == mark)

    async def sweep(self) -> None:
        await asyncio.to_thread(_kill_marked, self._is_abandoned)

    def _is_abandoned(self, mark: str) -> bool:
        if not mark.startswith(f"{self._folder} "):
            return False
        node = mark.split(" ")[1]
        return _identity(int(node.partition("@")[0])) != node


def _identity(pid: int) -> str:
    """Tells a living process from a later one with the same pid."""
    try:
        process = psutil.Process(pid)
        return "" if process.status() == psutil.STATUS_ZOMBIE else f"{pid}@{process.create_time():.0f}"
    except psutil.Error:
        return ""


def _kill_marked(is_wanted: Callable[[str], bool]) -> None:
    """Stop them all before killing any, so that none forks or is orphaned out of sight."""
    stopped: set[psutil.Process] = set()
    while fresh := _marked(is_wanted) - stopped:
        for process in fresh:
            with suppress(psutil.Error):
                process.suspend()
        stopped |= fresh
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()


def _marked(is_wanted: Callable[[str], bool]) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, ValueError):
            if process not in found and is_wanted(process.environ().get(MARK, "")):
                found |= {process, *process.children(recursive=True)}
    return found
