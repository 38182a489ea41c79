"""Checkouts that tasks use in turn, since undoing a task's writes costs less than writing all files.

A file counts as untouched if its ctime, which no task can set, is older than the moment that the folder
was sealed. Git compares each tracked file with its index again when it moves the checkout to a commit.
"""

import asyncio
import os
import shutil
import stat
import sys
from collections.abc import AsyncIterator, Callable, Container, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Protocol

from taskyard._git.command import Git, GitError
from taskyard_node.storage.disk import Disk
from taskyard_node.storage.folders import in_thread, opened, remove_tree

_LASTING = ("work", "tools", "index")
# Recycling would compete with the attempt's report, so it waits this long unless a task wants a checkout.
_REPORT_SECONDS = 0.05


class Contents(Protocol):
    """Untracked files that a checkout keeps from one task to the next."""

    def copy_into(self, folder: Path) -> set[str]:
        """Add those that are missing, and give their paths."""


class CheckoutFolder:
    """Holds `work` and `tools`, which last, and whatever else one use puts beside them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.work, self.tools, self.index = (path / name for name in _LASTING)
        self.work.mkdir()
        self.tools.mkdir()
        #: The .gitattributes files under which the tracked files were written.
        self.attributes: frozenset[bytes] | None = None
        self.contents: Contents | None = None
        self.commit = ""
        # A file keeps its ctime when its folder is renamed, so each must also be the one that was put there.
        self._held: dict[str, tuple[int, int]] = {}
        self._sealed_at = 0
        self._is_shared = False

    def hold(self, contents: Contents | None) -> None:
        """Make these the only untracked files that are kept. Blocking."""
        if contents == self.contents:
            return
        with opened(self.path) as top:
            if self._held:
                self._remove_held(top, "")
        self.contents, self._held, self._is_shared = contents, {}, False
        self.refill()

    def seal(self) -> None:
        """Call it between the node's last write and a task's first."""
        self._sealed_at = self._now()

    def written(self) -> Iterator[str]:
        """The files and empty folders in `work` that have changed since the seal. Blocking."""
        for folder, subfolders, files, parent in os.fwalk(self.work):
            if ".git" in subfolders:
                subfolders.remove(".git")
            for name in files if files or subfolders else ["."]:
                status = os.lstat(name, dir_fd=parent)
                if status.st_ctime_ns > self._sealed_at and not stat.S_ISCHR(status.st_mode):
                    yield os.path.relpath(f"{folder}/{name}", self.work)

    def empty(self) -> None:
        """Blocking."""
        for folder in (self.work, self.tools):
            remove_tree(folder)
            folder.mkdir()
        self.index.unlink(missing_ok=True)
        self.contents, self._held, self._is_shared = None, {}, False

    async def recycle(self, clone: Path, share: Callable[[Path], bool]) -> None:
        self.path.chmod(0o700)
        git = Git.isolated(self.work).with_env(
            GIT_DIR=clone, GIT_WORK_TREE=self.work, GIT_INDEX_FILE=self.index
        )
        await in_thread(self._scrub, await git.fields("ls-files", "-z"))
        if await in_thread(self.open_up, share):
            await git.run("update-index", "-q", "--ignore-missing", "--refresh", ok=(0, 1))
        self._sealed_at = self._now()

    def open_up(self, share: Callable[[Path], bool]) -> bool:
        """Change the files' rights now if the first process would, since that looks like a task's edit.

        Whether it did. Blocking.
        """
        needed, self._is_shared = not self._is_shared, True
        return needed and share(self.work) and share(self.tools)

    def _scrub(self, tracked: list[str]) -> None:
        files = {f"work/{path}" for path in tracked}
        for path in files & self._held.keys():
            del self._held[path]
        files.update(self._held)
        folders, level = {"work", "tools"}, files
        while level := {path.rpartition("/")[0] for path in level} - folders - {""}:
            folders |= level
        with opened(self.path) as top:
            for name in set(os.listdir(top)) - set(_LASTING):  # noqa: PTH208
                _remove(name, top, self.path / name)
            for name in ("work", "tools"):
                self._scrub_folder(name, top, name, files, folders)
        self.refill()

    def _scrub_folder(
        self, name: str, parent: int, path: str, files: Container[str], folders: Container[str]
    ) -> None:
        with opened(name, parent) as folder:
            if (status := os.fstat(folder)).st_ctime_ns >= self._sealed_at:
                _reset(folder, status)
            with os.scandir(folder) as entries:
                for entry in list(entries):
                    below = f"{path}/{entry.name}"
                    if entry.is_dir(follow_symlinks=False):
                        if below in folders or below in self._held:
                            self._scrub_folder(entry.name, folder, below, files, folders)
                            continue
                    elif below in files and self._is_untouched(below, entry.stat(follow_symlinks=False)):
                        continue
                    self._is_shared &= below not in files
                    _remove(entry.name, folder, self.path / below)

    def _is_untouched(self, path: str, status: os.stat_result) -> bool:
        return status.st_ctime_ns < self._sealed_at and self._held.get(path) in (None, _identity(status))

    def _remove_held(self, folder: int, prefix: str) -> None:
        """What git has written since is the commit's."""
        with os.scandir(folder) as entries:
            for entry in list(entries):
                held = self._held.get(prefix + entry.name)
                if entry.is_dir(follow_symlinks=False):
                    with opened(entry.name, folder) as inner:
                        self._remove_held(inner, f"{prefix}{entry.name}/")
                        if held and not os.listdir(inner):  # noqa: PTH208
                            os.rmdir(entry.name, dir_fd=folder)
                elif held and held == _identity(entry.stat(follow_symlinks=False)):
                    os.unlink(entry.name, dir_fd=folder)

    def refill(self) -> None:
        """Put back what is missing of the contents. Blocking."""
        for path in self.contents.copy_into(self.path) if self.contents else ():
            self._held[path], self._is_shared = _identity(os.lstat(f"{self.path}/{path}")), False

    def _now(self) -> int:
        """The time by the file system's clock, which is coarser than the process's."""
        (stamp := self.path / "stamp").touch()
        return stamp.stat().st_ctime_ns


class CheckoutPool:
    def __init__(self, disk: Disk) -> None:
        #: Set to Isolation.share, which gives the runner's user access to a folder.
        self.share: Callable[[Path], bool] = lambda _: False
        self._disk, self._root = disk, disk.root / "checkouts"
        self._idle: dict[tuple[str, Path], list[asyncio.Task[CheckoutFolder | None]]] = {}
        self._wanted = asyncio.Event()

    def sweep(self) -> None:
        self._disk.discard(self._root)

    def has_idle(self, project: str, clone: Path) -> bool:
        return bool(self._idle.get((project, clone)))

    @asynccontextmanager
    async def take(self, project: str, clone: Path, *, lasting: bool = True) -> AsyncIterator[CheckoutFolder]:
        """A checkout for one project's use. Every process in it must have ended when the block does."""
        idle = self._idle.setdefault((project, clone), []) if lasting else []
        if not any(task.done() for task in idle):
            self._wanted.set()
            self._wanted = asyncio.Event()
        folder = await _first_usable(idle)
        if folder is None:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = CheckoutFolder(Path(mkdtemp(dir=self._root, prefix="")))
        in_use = ExitStack()
        in_use.enter_context(self._disk.using(folder.path, changes=folder.attributes is None))
        try:
            yield folder
        finally:
            if lasting and folder.attributes is not None:
                idle.append(asyncio.create_task(self._recycle(folder, clone, in_use, self._wanted)))
            else:
                self._disk.discard(folder.path)
                in_use.close()

    async def close(self) -> None:
        await asyncio.gather(*(task for idle in self._idle.values() for task in idle))

    async def _recycle(
        self, folder: CheckoutFolder, clone: Path, in_use: ExitStack, wanted: asyncio.Event
    ) -> CheckoutFolder | None:
        with in_use:
            with suppress(TimeoutError):
                await asyncio.wait_for(wanted.wait(), _REPORT_SECONDS)
            try:
                await folder.recycle(clone, self.share)
            except (OSError, GitError, RecursionError):
                self._disk.discard(folder.path)
                return None
        return folder


async def _first_usable(idle: list[asyncio.Task[CheckoutFolder | None]]) -> CheckoutFolder | None:
    """The most recently used ready checkout, so that surplus ones age and are evicted."""
    while idle:
        if not (ready := [task for task in idle if task.done()]):
            await asyncio.wait(idle, return_when=asyncio.FIRST_COMPLETED)
            continue
        idle.remove(ready[-1])
        if (folder := ready[-1].result()) and folder.path.exists():
            return folder
    return None


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_mtime_ns


def _reset(folder: int, status: os.stat_result) -> None:
    if status.st_uid == os.getuid():
        os.fchmod(folder, status.st_mode & 0o2020 | 0o755)
    # An overlay marks a folder that a task has made anew, and would hide the next task's tools behind it.
    if sys.platform == "linux":
        for name in os.listxattr(folder):
            if name.startswith(("user.", "system.posix_acl")):
                os.removexattr(folder, name)


def _remove(name: str, parent: int, path: Path) -> None:
    if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        os.unlink(name, dir_fd=parent)
        return
    with suppress(OSError, RecursionError):
        shutil.rmtree(name, dir_fd=parent)
        return
    remove_tree(path)
    if os.path.lexists(path):
        raise PermissionError(f"Cannot remove {path}")
