"""Work on folders that a task has written, off the event loop."""

import asyncio
import fcntl
import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like asyncio.to_thread, but a cancellation waits for it, so nothing is written after the cleanup."""
    work = asyncio.ensure_future(asyncio.to_thread(function, *args, **kwargs))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise


def remove_tree(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # Read-only folders, as Go's module cache makes, and very deep ones. Neither command follows links.
        if path.exists():
            subprocess.run(["chmod", "-R", "u+rwx", path], capture_output=True)
            subprocess.run(["rm", "-rf", path], capture_output=True)


def discard(path: Path) -> None:
    """Remove a file, a link or a folder."""
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def opened(folder: str | Path, parent: int | None = None) -> Iterator[int]:
    """A folder's descriptor. It is never that of a link's target."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def copy_missing(
    source: Path, target: Path, edit: Callable[[bytes], bytes] | None = None, edited: Container[str] = ()
) -> set[str]:
    """Copy what `target` lacks, with modes and times and never through a link. Returns the new paths.

    `edit` rewrites each link's target, and the content of the files in `edited`.
    """
    made: set[str] = set()

    def copy_folder(old: int, new: int, prefix: str) -> None:
        present = set(os.listdir(new))
        with os.scandir(old) as entries:
            for entry in entries:
                with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
                    copy_entry(entry, old, new, prefix + entry.name, entry.name in present)

    def copy_entry(entry: os.DirEntry[str], old: int, new: int, path: str, is_present: bool) -> None:
        name = entry.name
        if entry.is_dir(follow_symlinks=False):
            if not is_present:
                os.mkdir(name, entry.stat().st_mode & 0o777 | 0o700, dir_fd=new)
                made.add(path)
            if stat.S_ISDIR(os.lstat(name, dir_fd=new).st_mode):
                with opened(name, old) as inner_old, opened(name, new) as inner_new:
                    copy_folder(inner_old, inner_new, f"{path}/")
        elif is_present:
            return
        elif entry.is_symlink():
            destination = os.fsencode(os.readlink(name, dir_fd=old))
            os.symlink(edit(destination) if edit else destination, name, dir_fd=new)
            made.add(path)
        elif entry.is_file():
            reader = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=old)
            with os.fdopen(reader, "rb", 0) as original:
                status = os.fstat(reader)
                writer = os.open(
                    name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777, dir_fd=new
                )
                with os.fdopen(writer, "wb") as copy:
                    if edit and path in edited:
                        copy.write(edit(original.read()))
                    else:
                        shutil.copyfileobj(original, copy)
                    copy.flush()
                    os.utime(writer, ns=(status.st_atime_ns, status.st_mtime_ns))
            made.add(path)

    with opened(source) as old, opened(target) as new:
        copy_folder(old, new, "")
    return made


def move_over(source: Path, target: Path) -> None:
    """Move a folder's entries into another, in place of any namesakes. No process may be using either."""
    for entry in source.iterdir():
        other = target / entry.name
        for folder in (entry, other):  # A read-only one can be neither moved nor moved into.
            if folder.is_dir() and not folder.is_symlink() and not os.access(folder, os.W_OK):
                folder.chmod(folder.stat().st_mode | 0o700)
        if other.is_dir() and not other.is_symlink():
            if entry.is_dir() and not entry.is_symlink():
                move_over(entry, other)
                continue
            remove_tree(other)
        other.unlink(missing_ok=True)
        entry.rename(other)


def try_lock(descriptor: int) -> bool:
    """The lock lasts until the descriptor is closed, or this process dies."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
