"""How much of each resource is left."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from taskyard._support.limits import MIB
from taskyard_node.limits import cgroups

Resource = Literal["memory", "processes", "disk", "files"]

# An eighth of a small machine, and no more than this of a large one.
_LARGEST_RESERVE: dict[Resource, int] = {
    "memory": 512 * MIB,
    "processes": 2000,
    "disk": 512 * MIB,
    "files": 10_000,
}


class Room(NamedTuple):
    resource: Resource
    total: int
    free: int

    @property
    def reserve(self) -> int:
        """What is kept for the node itself, and for the time that it takes to act."""
        return min(self.total // 8, _LARGEST_RESERVE[self.resource])

    @property
    def spare(self) -> int:
        return self.free - self.reserve

    @property
    def is_short(self) -> bool:
        return self.spare < 0

    @property
    def is_exhausted(self) -> bool:
        return self.free < self.reserve // 8

    def __str__(self) -> str:
        free, total = (amount(self.resource, max(each, 0)) for each in (self.free, self.total))
        name = {"disk": "disk space", "files": "inodes"}.get(self.resource, self.resource)
        return f"{name} ({free} free of {total})"


def amount(resource: Resource, number: int) -> str:
    if resource in ("processes", "files"):
        return f"{number:,}"
    return f"{number / 10**9:.1f} GB" if number >= 10**9 else f"{number / 10**6:.0f} MB"


def memory() -> Room:
    """Of the machine or of a cgroup around this process, whichever is nearest to its end."""
    machine = psutil.virtual_memory()
    rooms = [Room("memory", limit, limit - used) for limit, used in cgroups.memory_limits()]
    own = Room("memory", machine.total, machine.available)
    if own.is_short:
        own = own._replace(free=own.free + psutil.swap_memory().free)
    return min(own, *rooms, key=lambda room: room.spare) if rooms else own


def processes() -> Room:
    """Threads count, as they do for the kernel."""
    rooms = (Room("processes", limit, limit - used) for limit, used in _process_limits())
    return min(rooms, key=lambda room: room.spare, default=Room("processes", 2**22, 2**22))


def _process_limits() -> Iterator[tuple[int, int]]:
    if sys.platform == "linux":
        yield from cgroups.process_limits()
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        for name in ("pid_max", "threads-max"):
            with suppress(OSError):
                yield int(Path("/proc/sys/kernel", name).read_text()), running
        if os.getuid() and (limit := resource.getrlimit(resource.RLIMIT_NPROC)[0]) > 0:
            # Counting this user's takes a scan, which is needless while everyone's would fit.
            yield limit, running if running < limit // 2 else _own_threads()


def _own_threads() -> int:
    found = (each.info for each in psutil.process_iter(["uids", "num_threads"]))
    return sum(
        each["num_threads"] or 0 for each in found if each["uids"] and each["uids"].real == os.getuid()
    )


def disk(folder: Path) -> list[Room]:
    """A file system that does not count its blocks or its inodes gives a total of 0, which is never short."""
    status = os.statvfs(folder)
    return [
        Room("disk", status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize),
        Room("files", status.f_files, status.f_favail),
    ]


def bytes_written() -> int:
    """By this process and the children that it has waited for, to files or pipes. Only Linux counts them."""
    return cgroups.counters(Path("/proc/self/io")).get("wchar:", 0)


def oom_kills() -> int:
    """How many processes the kernel has killed for memory, on the whole machine."""
    return cgroups.counters(Path("/proc/vmstat")).get("oom_kill", 0)
