"""Control groups of both versions: those that hold this process, and one for each attempt."""

import os
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import structlog

log = structlog.get_logger()

_CONTROLLERS = ("memory", "pids")
_LEAF = "taskyard-node"
# What the kernel cannot take back. The first two are version 1's names, and the rest version 2's.
_HELD = (("total_rss", "total_shmem"), ("anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable"))


@cache
def lineage(controller: str) -> list[Path]:
    """This process's group and the visible ones above it."""
    if sys.platform != "linux":
        return []
    rows = [line.split(":", 2) for line in _read(Path("/proc/self/cgroup")).splitlines()]
    paths = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    is_old = controller in paths
    own = paths.get(controller if is_old else "")
    for line in _read(Path("/proc/self/mountinfo")).splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        fits = kind == "cgroup" and controller in options.split(",") if is_old else kind == "cgroup2"
        if fits and own and own.is_relative_to(root):
            below = own.relative_to(root)
            return [Path(mount, step) for step in (below, *below.parents)]
    return []


def memory_limits() -> Iterator[tuple[int, int]]:
    """The limit and the use of each group that holds this process and has a limit."""
    for group in lineage("memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdecimal() and int(limit) < 2**62:
            yield int(limit), _held(group)


def process_limits() -> Iterator[tuple[int, int]]:
    for group in lineage("pids"):
        if (limit := _read(group / "pids.max")).isdecimal():
            yield int(limit), int(_read(group / "pids.current") or 0)


def counters(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _read(file).splitlines())}


def _held(group: Path) -> int:
    stat = counters(group / "memory.stat")
    return max(sum(stat.get(name, 0) for name in names) for names in _HELD)


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""


def take_delegated() -> dict[str, Path]:
    """By controller, the groups that systemd's `Delegate=yes` has marked as this service's own to divide."""
    found = {}
    for controller in _CONTROLLERS:
        own = [group for group in lineage(controller) if group.name != _LEAF]
        if own and _is_delegated(own[0]):
            try:
                _divide(own[0], controller)
                found[controller] = own[0]
            except OSError as error:
                log.warning("cannot use the delegated cgroup", controller=controller, cause=str(error))
    return found


def _is_delegated(group: Path) -> bool:
    with suppress(OSError):
        return sys.platform == "linux" and os.getxattr(group, "user.delegate") == b"1"
    return False


def _divide(group: Path, controller: str) -> None:
    """Version 2 lets a group have processes or limited subgroups, but not both."""
    (group / _LEAF).mkdir(exist_ok=True)
    _move(map(int, _read(group / "cgroup.procs").split()), group / _LEAF)
    if (control := group / "cgroup.subtree_control").exists():
        control.write_text(f"+{controller}")
    for left in group.glob("attempt-*"):
        with suppress(OSError):
            left.rmdir()


def _move(pids: Iterable[int], group: Path) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            (group / "cgroup.procs").write_text(str(pid))


class AttemptGroup:
    """Has the kernel count an attempt's use and enforce its caps. Its methods block."""

    def __init__(self, delegated: dict[str, Path], memory: int | None, processes: int) -> None:
        name = f"attempt-{uuid.uuid4().hex}"
        self.folders = {controller: group / name for controller, group in delegated.items()}
        for folder in self.folders.values():
            folder.mkdir(exist_ok=True)
        settings = {"pids.max": processes}
        if memory:
            settings |= {"memory.max": memory, "memory.swap.max": 0}
            settings |= {"memory.limit_in_bytes": memory, "memory.memsw.limit_in_bytes": memory}
        for file, value in settings.items():
            if (group := self.folders.get(file.partition(".")[0])) and (group / file).exists():
                (group / file).write_text(str(value))

    def add(self, pid: int) -> None:
        """The process first, so that what it forks meanwhile is born in the group."""
        for folder in set(self.folders.values()):
            _move([pid], folder)
            with suppress(psutil.Error):
                _move((child.pid for child in psutil.Process(pid).children(recursive=True)), folder)

    def memory(self) -> int | None:
        return _held(self.folders["memory"]) if "memory" in self.folders else None

    def ran_out_of_memory(self) -> bool:
        return self._counted("memory", "oom_kill", "memory.events", "memory.oom_control")

    def ran_out_of_processes(self) -> bool:
        return self._counted("pids", "max", "pids.events")

    def _counted(self, controller: str, event: str, *files: str) -> bool:
        folder = self.folders.get(controller)
        return folder is not None and any(counters(folder / file).get(event) for file in files)

    def remove(self) -> None:
        for folder in self.folders.values():
            with suppress(OSError):
                folder.rmdir()
