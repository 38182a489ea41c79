"""Keeps what a node stores for later tasks within its disk budget."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import structlog

from taskyard_node.storage.folders import in_thread, opened, remove_tree, try_lock

log = structlog.get_logger()

_EVICTABLE = ("clones/*", "checkouts/*", "environments/*", "caches/*/*", "setup-caches/*/*")
_LARGEST_DEFAULT = 50 * 10**9
# Measuring reads every folder, so a busy node must not do it after each task.
_REST_PER_SECOND_MEASURED = 20


class Disk:
    """Any folder that is not in use may be removed, least recently used first. Its owner makes it anew."""

    def __init__(self, root: Path, budget: int | None = None) -> None:
        self.root = root.resolve()
        self._budget = budget
        self._trash = self.root / "trash"
        self._users: Counter[Path] = Counter()
        self._sizes: dict[Path, int] = {}
        self._changed = asyncio.Event()
        self._changed.set()

    @property
    def budget(self) -> int:
        if self._budget is not None:
            return self._budget
        existing = next(filter(Path.exists, (self.root, *self.root.parents)))
        return min(_LARGEST_DEFAULT, shutil.disk_usage(existing).total // 4)

    @contextmanager
    def using(self, folder: Path, *, changes: bool = True) -> Iterator[None]:
        self._users[folder] += 1
        try:
            with ExitStack() as stack:
                with suppress(FileNotFoundError):  # For the node to see, if this is `taskyard env`.
                    fcntl.flock(stack.enter_context(opened(folder)), fcntl.LOCK_SH)
                yield
        finally:
            self._users -= Counter([folder])
            with suppress(FileNotFoundError):
                os.utime(folder)
            if changes:
                self._sizes.pop(folder, None)
            self._changed.set()

    def discard(self, folder: Path) -> None:
        """Rename the folder now, and delete it in the background."""
        self._sizes.pop(folder, None)
        try:
            self._trash.mkdir(mode=0o700, exist_ok=True)
            folder.rename(self._trash / uuid.uuid4().hex)
        except OSError:  # It is gone, or the disk has no room even for a new name.
            remove_tree(folder)
        self._changed.set()

    def discard_if_unused(self, folder: Path) -> bool:
        """Unless another process is using it."""
        with opened(folder) as descriptor:
            if is_unused := try_lock(descriptor):
                self.discard(folder)
        return is_unused

    async def run(self) -> NoReturn:
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                measuring = await self.trim()
            except OSError as error:
                log.warning("cannot keep the disk budget", cause=str(error))
                measuring = 0
            await asyncio.sleep(min(60, 1 + _REST_PER_SECOND_MEASURED * measuring))

    async def trim(self) -> float:
        """Returns the seconds that measuring took."""
        started, sizes = time.monotonic(), {}
        for folder in self._evictable():
            if folder not in self._sizes:
                self._sizes[folder] = await asyncio.to_thread(disk_usage, folder)
            sizes[folder] = self._sizes[folder]
        measuring, excess = time.monotonic() - started, sum(sizes.values()) - self.budget
        for folder in self._idle(sizes):
            if excess <= 0:
                break
            if self.discard_if_unused(folder):
                log.info("evicted", folder=str(folder.relative_to(self.root)), bytes=sizes[folder])
                excess -= sizes[folder]
        await self._empty_trash()
        return measuring

    async def free(self, is_needed: Callable[[], bool]) -> None:
        """Evict whatever the budget says, for as long as room is needed."""
        if is_needed():
            await self._empty_trash()
        while is_needed():
            if not (folder := next(filter(self.discard_if_unused, self._idle(self._evictable())), None)):
                return
            log.info("evicted", folder=str(folder.relative_to(self.root)), cause="the disk is nearly full")
            await self._empty_trash()
            if folder.exists():
                return

    def _evictable(self) -> list[Path]:
        return [folder for pattern in _EVICTABLE for folder in self.root.glob(pattern)]

    def _idle(self, folders: Iterable[Path]) -> list[Path]:
        idle = [folder for folder in folders if folder not in self._users and folder.exists()]
        return sorted(idle, key=lambda each: each.stat().st_mtime)

    async def _empty_trash(self) -> None:
        for folder in list(self._trash.glob("*")):
            await in_thread(remove_tree, folder)


def disk_usage(folder: Path) -> int:
    """What can be read of it, in bytes."""
    printed = subprocess.run(["du", "-sk", folder], capture_output=True).stdout
    return 1024 * int(printed.partition(b"\t")[0] or 0)
