"""Reading and removing a folder that a task controls, and may still be changing."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from taskyard._support.limits import CHUNK_BYTES, MAX_ARTIFACT_BYTES, MIB
from taskyard.errors import quoted
from taskyard.redaction import REDACTED
from taskyard.v1.task_pb2 import FAILURE_CODE_LIMIT_EXCEEDED, FAILURE_CODE_SECRET_IN_COMMIT, FailureCode
from taskyard_node.contract import AttemptFailed

Secrets = Callable[[], Iterable[str]]

MAX_CHANGED_BYTES = 4 * MAX_ARTIFACT_BYTES
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL)


@dataclass
class Copied:
    paths: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    with_secrets: list[str] = field(default_factory=list)
    with_returns: set[str] = field(default_factory=set)
    size: int = 0


def copy_out(
    source: Path, paths: Iterable[str], target: Path, secrets: Sequence[bytes], *, links: bool = True
) -> Copied:
    """Copy files and links, never through a link, even one that appears midway. Other things are missing."""
    copied = Copied()
    destinations = {}
    for path in paths:
        try:
            with _parent(source, path) as (parent, name):
                mode = os.lstat(name, dir_fd=parent).st_mode
                if not ((links and stat.S_ISLNK(mode)) or stat.S_ISREG(mode)):
                    raise FileNotFoundError(errno.ENOENT, path)
                (target / path).parent.mkdir(parents=True, exist_ok=True)
                if stat.S_ISLNK(mode):
                    destinations[path] = os.readlink(name, dir_fd=parent)
                    leaks = holds(os.fsencode(destinations[path]), secrets)
                else:
                    leaks = _copy_file(parent, name, path, target, secrets, copied)
        except OSError as error:
            if error.errno not in _GONE:
                raise
            copied.missing.append(path)
            continue
        copied.paths.append(path)
        if leaks or holds(os.fsencode(path), secrets):
            copied.with_secrets.append(path)
    for path, destination in destinations.items():  # Last, so that nothing is written through one.
        (target / path).symlink_to(destination)
    return copied


def redacted(content: bytes, secrets: Sequence[bytes]) -> bytes:
    for secret in sorted(secrets, key=len, reverse=True):
        content = content.replace(secret, REDACTED.encode())
    return content


def named(names: Sequence[str], secrets: Sequence[bytes]) -> str:
    """Name paths in a message. Redact first, since a secret that is cut or escaped is no longer found."""
    shown = [quoted(os.fsdecode(redacted(os.fsencode(name), secrets)), 150) for name in names[:5]]
    return ", ".join(shown) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


class UnfitFiles(AttemptFailed):
    """The work cannot be kept with these files. A checkpoint leaves them out."""

    def __init__(self, code: FailureCode.ValueType, message: str, repair: str, paths: Sequence[str]) -> None:
        super().__init__(code, message, repair=repair)
        self.paths = paths


def secret_found(paths: Sequence[str], secrets: Sequence[bytes], commit: str = "") -> AttemptFailed:
    where = named(paths, secrets) + (commit and f" in the commit {commit[:12]}")
    how = "Rewrite your commits so that none of them holds it: a later commit that removes it is not enough."
    return UnfitFiles(
        FAILURE_CODE_SECRET_IN_COMMIT,
        f"The work was not uploaded because it adds a secret of this node to {where}: "
        "have the task leave it out, or add the file to .gitignore",
        repair=f"Your work cannot be kept, because it adds a secret to {where}. "
        + (how if commit else "Take it out, or unstage the file and have git ignore it."),
        paths=paths,
    )


def status_inside(folder: Path, path: str) -> os.stat_result | None:
    with suppress(OSError), _parent(folder, path) as (parent, name):
        return os.lstat(name, dir_fd=parent)
    return None


def read_inside(folder: Path, path: str, most_bytes: int) -> bytes:
    """The start of a file. Anything else is empty."""
    with suppress(OSError), _parent(folder, path) as (parent, name):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                return os.read(descriptor, min(most_bytes, status.st_size))
        finally:
            os.close(descriptor)
    return b""


def list_inside(folder: Path, path: str, *, deep: bool = True) -> list[str]:
    """The files below a folder, by their paths from there."""
    found = []
    with suppress(OSError), _parent(folder, f"{path}/.") as (parent, _):
        for inner, subfolders, files, descriptor in os.fwalk(dir_fd=parent):
            for name in files:
                with suppress(FileNotFoundError):
                    if stat.S_ISREG(os.lstat(name, dir_fd=descriptor).st_mode):
                        found.append(f"{inner}/{name}"[2:])
            if not deep:
                subfolders.clear()
    return found


def unlink_inside(folder: Path, paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError), _parent(folder, path) as (parent, name):
            os.unlink(name, dir_fd=parent)


@contextmanager
def _parent(root: Path, path: str) -> Iterator[tuple[int, str]]:
    *folders, name = path.split("/")
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    parent = os.open(root, flags)
    try:
        for folder in folders:
            parent, outer = os.open(folder, flags, dir_fd=parent), parent
            os.close(outer)
        yield parent, name
    finally:
        os.close(parent)


def _copy_file(
    parent: int, name: str, path: str, target: Path, secrets: Sequence[bytes], copied: Copied
) -> bool:
    """Whether it holds a secret."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    with open(descriptor, "rb") as source, (target / path).open("wb") as copy:  # noqa: PTH123
        status = os.fstat(descriptor)
        copied.size += status.st_size
        if copied.size > MAX_CHANGED_BYTES:
            raise AttemptFailed(
                FAILURE_CODE_LIMIT_EXCEEDED,
                f"The task changed more than {MAX_CHANGED_BYTES // MIB} MiB of files: "
                "add build output to .gitignore",
            )
        os.fchmod(copy.fileno(), 0o755 if status.st_mode & stat.S_IXUSR else 0o644)
        overlap = max(map(len, secrets), default=1)
        leaks, tail, remaining = False, b"", status.st_size
        while chunk := source.read(min(CHUNK_BYTES, remaining)):
            copy.write(chunk)
            if b"\r" in chunk:
                copied.with_returns.add(path)
            leaks = leaks or holds(tail + chunk, secrets)
            tail, remaining = chunk[-overlap:], remaining - len(chunk)
        return leaks


def holds(content: bytes, secrets: Sequence[bytes]) -> bool:
    return any(secret in content for secret in secrets)
