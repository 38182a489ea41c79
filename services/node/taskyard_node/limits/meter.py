"""What one attempt uses, over all of its processes and folders."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from taskyard._support.times import duration
from taskyard.v1.task_pb2 import Evidence, Failure
from taskyard_node.contract import Access
from taskyard_node.limits import usage
from taskyard_node.limits.cgroups import AttemptGroup
from taskyard_node.limits.gauge import Reading
from taskyard_node.limits.room import Resource
from taskyard_node.storage.folders import in_thread
from taskyard_node.storage.full_disk import comes_of_full_disk

# A file's times come from a clock that lags by up to a tick.
_TICK_NANOSECONDS = 10**7


class Tree(Protocol):
    """A supervisor and all that is under it. The figures are known once it has ended."""

    pid: int
    cpu_seconds: float
    largest_process: int

    def kill(self) -> None: ...


class Meter:
    def __init__(
        self,
        task_id: str,
        stop: Callable[[Failure], None],
        most_processes: int,
        new_group: Callable[[], AttemptGroup] | None,
    ) -> None:
        self.task_id, self.most_processes = task_id, most_processes
        self.began = time.monotonic()
        self.trees: set[Tree] = set()
        self.using = Counter[Resource]()
        self.peak_memory = 0
        self.group: AttemptGroup | None = None
        #: Why it was stopped, and over what.
        self.failure: Failure | None = None
        self.lacked: Resource | None = None
        #: Whether one of the node's own writes for it found no room.
        self.met_full_disk = False
        self._stop, self._new_group = stop, new_group
        self._cpu_seconds = 0.0
        self._folders: dict[Path, int] = {}

    async def admit(self, pid: int) -> None:
        """Take in a supervisor that has not started its process yet."""
        if self._new_group:
            self.group = self.group or self._new_group()
            await in_thread(self.group.add, pid)

    @contextmanager
    def counting(self, tree: Tree) -> Iterator[None]:
        self.trees.add(tree)
        try:
            yield
        finally:
            self.trees.discard(tree)
            self._cpu_seconds += tree.cpu_seconds
            self.peak_memory = max(self.peak_memory, tree.largest_process)

    @contextmanager
    def writing(self, access: Access) -> Iterator[None]:
        paths = {access.cwd, access.home, access.tmp, *access.writable} - self._folders.keys()
        self._folders |= dict.fromkeys(paths, time.time_ns() - _TICK_NANOSECONDS)
        try:
            yield
        finally:
            for path in paths:
                del self._folders[path]

    def take(self, reading: Reading) -> None:
        found = [reading.trees[tree.pid] for tree in self.trees if tree.pid in reading.trees]
        counted = self.group.memory() if self.group else None
        self.using["memory"] = sum(each.memory for each in found) if counted is None else counted
        self.using["processes"] = sum(each.processes for each in found)
        self.peak_memory = max(self.peak_memory, self.using["memory"])

    async def measure_files(self) -> None:
        self.using["disk"], self.using["files"] = await asyncio.to_thread(usage.written, dict(self._folders))

    def saw(self, error: BaseException | None) -> None:
        self.met_full_disk |= comes_of_full_disk(error)

    def stop(self, resource: Resource, failure: Failure) -> None:
        """Its processes end at once, where an agent would otherwise get time to finish its sentence."""
        if not self.failure:
            self.failure, self.lacked = failure, resource
            self._stop(failure)
            for tree in self.trees:
                tree.kill()

    def describe(self, evidence: Evidence) -> None:
        if self.peak_memory:
            evidence.peak_memory_bytes = self.peak_memory
            evidence.cpu_time.CopyFrom(duration(self._cpu_seconds))
