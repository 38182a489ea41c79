"""A repository on the node's own disk, read without starting git."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from taskyard._git.command import is_ref_name

_REFLOG_ENTRY = re.compile(r"^(\w{40}) (\w{40}) [^\n>]*> (\d+) [-+]\d+\t?(.*)$", re.MULTILINE)
_SECOND = 10**9


@dataclass(frozen=True)
class LocalRepository:
    #: A linked worktree has a git folder of its own, with its HEAD.
    own: Path
    common: Path

    @classmethod
    def at(cls, path: Path) -> Self:
        own = path / ".git"
        if own.is_file():
            own = path / _read(own).removeprefix("gitdir: ")
        elif not own.is_dir():
            own = path
        return cls(own, own / _read(own / "commondir"))

    def branch(self) -> str:
        """The one that is checked out."""
        return _read(self.own / "HEAD").partition("ref: refs/heads/")[2]

    def default_branch(self) -> str:
        return _read(self.common / "refs/remotes/origin/HEAD").partition("ref: refs/remotes/origin/")[2]

    def refs_stamp(self) -> object:
        """It changes when any ref does, for git replaces a ref's file whole."""
        stamp: list[object] = []
        folders = [self.common / "refs", self.common / "reftable"]
        with suppress(OSError):
            status = (self.common / "packed-refs").stat()
            stamp += [status.st_ino, status.st_mtime_ns]
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                stamp.append(folder.stat().st_mtime_ns)
                for entry in entries:
                    stamp.append((entry.name, entry.inode()))
                    folders += [Path(entry.path)] if entry.is_dir(follow_symlinks=False) else []
        return stamp

    def as_of(self, ref: str, moment: int) -> tuple[str, str]:
        """If the ref has moved since a moment in nanoseconds: its commit then, and any branch it left."""
        names = (name for name in (ref, f"refs/heads/{ref}", f"refs/remotes/{ref}") if is_ref_name(name))
        logs = [self.own / "logs/HEAD"] if ref == "HEAD" else [self.common / "logs" / name for name in names]
        commit = branch = ""
        if log := next(filter(Path.is_file, logs), None):
            for old, new, second, reason in reversed(_REFLOG_ENTRY.findall(_read(log))):
                # An entry has only whole seconds. Within one, the files' times tell.
                witness = self.common / "objects" / new[:2] / new[2:] if commit else log
                if int(second) < moment // _SECOND or (
                    int(second) == moment // _SECOND and _written(witness) <= moment
                ):
                    break
                commit = old
                if left := re.match(r"checkout: moving from (\S+) to ", reason):
                    branch = left[1]
        return (commit, branch) if commit.strip("0") else ("", "")


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).rstrip("\r\n")
    except OSError:
        return ""


def _written(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0
