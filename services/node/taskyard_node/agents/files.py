"""Files in an attempt's home. The task can rearrange it at any moment, so no link is followed."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO

from taskyard._support.limits import MIB

MAX_CONVERSATION_BYTES = 256 * MIB
# How container isolation marks a folder that the node and the runner, who are two users, both work in.
_SHARED = stat.S_ISGID | stat.S_IWGRP


@contextmanager
def _parent(home: Path, path: PurePath, *, create: bool = False) -> Iterator[int]:
    folder = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in path.parts[:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
            outer, folder = folder, os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def open_file(home: Path, path: PurePath, limit: int) -> BinaryIO | None:
    """None unless it is a regular file of at most this size."""
    try:
        with _parent(home, path) as folder:
            descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError:
        return None
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and status.st_size <= limit:
        return os.fdopen(descriptor, "rb")
    os.close(descriptor)
    return None


def read(home: Path, path: PurePath, limit: int) -> bytes | None:
    if (file := open_file(home, path, limit)) is None:
        return None
    with file:
        return file.read(limit)


@contextmanager
def _new_file(home: Path, path: PurePath) -> Iterator[BinaryIO]:
    with _parent(home, path, create=True) as folder:
        draft = f".draft-{uuid.uuid4()}"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                if os.fstat(folder).st_mode & _SHARED == _SHARED:
                    os.fchmod(descriptor, 0o660)
                yield file
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def write(home: Path, path: PurePath, text: str) -> Path:
    with _new_file(home, path) as file:
        file.write(text.encode())
    return home / path


def write_bytes(home: Path, path: PurePath, data: bytes, *, executable: bool) -> None:
    with _new_file(home, path) as file:
        file.write(data)
        if executable:
            mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
            os.fchmod(file.fileno(), mode | mode >> 2 & 0o110)


def remove(home: Path, path: PurePath) -> None:
    with suppress(OSError), _parent(home, path) as folder:
        os.unlink(path.name, dir_fd=folder)


def copy_in(source: Path, home: Path, path: PurePath) -> None:
    with source.open("rb") as old, _new_file(home, path) as new:
        shutil.copyfileobj(old, new)


def copy_out(home: Path, pattern: str, into: Path) -> bool:
    """Copy the first match, less a last line that is still being written."""
    for found in sorted(home.glob(pattern)):
        if (old := open_file(home, found.relative_to(home), MAX_CONVERSATION_BYTES)) is None:
            continue
        with old, into.open("wb") as new:
            whole = 0
            while new.tell() < MAX_CONVERSATION_BYTES and (data := old.read(MIB)):
                if (end := data.rfind(b"\n")) >= 0:
                    whole = new.tell() + end + 1
                new.write(data)
            new.truncate(whole)
        return whole > 0
    return False
