"""Keeps the tasks of one runner, who are one user, out of each other's files and processes."""

import ctypes
import os
import stat
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from taskyard_node.sandbox import supervisor

# The first with rules for renaming and truncating files, and the first for signals.
LANDLOCK_FOR_FILES, LANDLOCK_FOR_SIGNALS = 3, 6


def landlock_version() -> int:
    """0 where the kernel or the container's filter lacks it."""
    if sys.platform != "linux":
        return 0
    return max(0, int(ctypes.CDLL(None).syscall(supervisor.LANDLOCK_CREATE_RULESET, None, 0, 1)))


class Doors:
    """The folders on the way to a task's files are open to the runner only while a process needs them."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._needed = Counter[Path]()

    @contextmanager
    def needed_for(self, paths: Sequence[Path]) -> Iterator[None]:
        own = {path for path in paths if path.is_relative_to(self._state_dir)}
        above = {folder for path in own for folder in path.parents if self._is_door(folder)}
        self._needed.update(own | above)
        try:
            yield
        finally:
            self._needed -= Counter(own | above)
            for folder in above - self._needed.keys():
                if not any(map(folder.is_relative_to, own)):
                    with suppress(OSError):
                        folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~stat.S_IRWXG)

    def _is_door(self, folder: Path) -> bool:
        """Not those that every task passes, which another process such as the doctor may be using."""
        top = self._state_dir / "workdirs"
        top = top if folder.is_relative_to(top) else self._state_dir
        return folder.is_relative_to(top) and len(folder.relative_to(top).parts) > 1


def landlock_rules(closed: Sequence[Path], readable: Sequence[Path], writable: Sequence[Path]) -> list[str]:
    """For the supervisor: paths after a letter for their rights. It leaves out the `closed` from the rest."""
    rules = {"-": closed, "r": readable, "w": writable}
    return [
        letter + os.path.realpath(path)
        for letter, paths in rules.items()
        for path in paths
        # One that is inside a writable folder needs no rule, and a task could have made it a link.
        if letter == "-" or not set(writable).intersection(path.parents)
    ]
