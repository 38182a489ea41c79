"""What process trees hold, and what they have written. All of it blocks."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_PAGE = os.sysconf("SC_PAGE_SIZE")
_FORKED_WITHOUT_EXEC = 0x40
# A smaller process is not worth a second look.
_SMALL = 4 * 2**20
_IN_MEMORY = ("tmp", "var/tmp", "dev/shm", "dev")


class TreeUsage(NamedTuple):
    memory: int
    processes: int


class _Process(NamedTuple):
    pid: int
    parent: int
    threads: int
    resident: int
    is_fork: bool = False
    is_blocked: bool = False
    size: int = 0


def trees(roots: Collection[int], sandboxed: bool) -> dict[int, TreeUsage]:
    """The use of all that is under each of these processes."""
    children: dict[int, list[_Process]] = {}
    for process in _table() if roots else ():
        children.setdefault(process.parent, []).append(process)
    return {root: _tree(root, children, sandboxed) for root in roots}


def _tree(root: int, children: Mapping[int, list[_Process]], sandboxed: bool) -> TreeUsage:
    private = shared = threads = 0
    waiting = list(children.get(root, ()))
    in_files = _in_memory_files(waiting[0].pid) if sandboxed and waiting else 0
    while waiting:
        process = waiting.pop()
        below = children.get(process.pid, [])
        for child in below:
            # Between vfork and exec, a child has its waiting parent's very memory.
            borrows = child.is_fork and process.is_blocked and child.size == process.size
            waiting.append(child._replace(resident=0) if borrows else child)
        own, mapped = _memory(process, shares=process.is_fork or any(child.is_fork for child in below))
        private, shared, threads = private + own, shared + mapped, threads + process.threads
    return TreeUsage(private + max(shared, in_files), threads)


def _table() -> Iterator[_Process]:
    if sys.platform != "linux":
        for each in psutil.process_iter():
            with suppress(psutil.Error):
                yield _Process(each.pid, each.ppid(), each.num_threads(), each.memory_info().rss)
        return
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError):
            row = _read(f"/proc/{name}/stat").rpartition(b")")[2].split()
            is_fork = bool(int(row[6]) & _FORKED_WITHOUT_EXEC)
            resident, size = int(row[21]) * _PAGE, int(row[20])
            yield _Process(int(name), int(row[1]), int(row[17]), resident, is_fork, row[0] == b"D", size)


def _memory(process: _Process, shares: bool) -> tuple[int, int]:
    """Its private and its shared memory, without mapped files. A page that forks share counts once."""
    if sys.platform != "linux" or not process.resident:
        return process.resident, 0
    sources = [("status", rb"RssAnon|VmSwap", rb"RssShmem")]
    if shares and process.resident > _SMALL:  # This one walks the page tables.
        sources.insert(0, ("smaps_rollup", rb"Pss_Anon|SwapPss", rb"Pss_Shmem"))
    for file, private, shared in sources:
        with suppress(OSError):
            text = _read(f"/proc/{process.pid}/{file}")
            return _sum(private, text), _sum(shared, text)
    return 0, 0


def _sum(names: bytes, text: bytes) -> int:
    return 1024 * sum(map(int, re.findall(rb"^(?:%b):\s+(\d+)" % names, text, re.MULTILINE)))


def _in_memory_files(pid: int) -> int:
    """A sandbox's own /tmp and the like take memory that belongs to no process."""
    used = {}
    with suppress(OSError):
        for name in _IN_MEMORY:
            path = Path(f"/proc/{pid}/root/{name}")
            if (device := path.stat().st_dev) != Path("/", name).stat().st_dev:
                status = os.statvfs(path)
                used[device] = (status.f_blocks - status.f_bfree) * status.f_frsize
    return sum(used.values())


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(8192)


def written(folders: Mapping[Path, int]) -> tuple[int, int]:
    """The bytes and the number of the files that have changed in each folder since its time."""
    blocks: dict[tuple[int, int], int] = {}
    for top, since in folders.items():
        waiting = [str(top)]
        while waiting:
            with suppress(OSError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    with suppress(OSError):
                        if (status := entry.stat(follow_symlinks=False)).st_ctime_ns >= since:
                            blocks[status.st_dev, status.st_ino] = status.st_blocks
                        if entry.is_dir(follow_symlinks=False):
                            waiting.append(entry.path)
    return 512 * sum(blocks.values()), len(blocks)
