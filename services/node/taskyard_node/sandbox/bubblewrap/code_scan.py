"""Searches the folders of installed code under /usr for private files.

They hold nearly all of its files, and take a second to read. So it is done in the background, and the
result is shared by the user's processes.
"""

import os
import platform
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from taskyard._support.durable import write_private
from taskyard_node.sandbox.bubblewrap.etc import is_public
from taskyard_node.storage.paths import entries

CODE = re.compile(r"s?bin|lib(32|64|x32|exec)?|include|share|node_modules|pkg|linux-.*")
# What package managers download, which a strict umask makes private too.
_PACKAGES = re.compile(r"node_modules|python3[.\d]*|(site|dist)-packages|__pycache__|ruby|gems|pkg|linux-.*")
_RESCAN_SECONDS = 600


def private_in_code() -> Future[list[str]]:
    """The first call starts a scan, unless there is a recent one. Later scans update the list in place."""
    return _scanner().found


class _Scanner(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="code-scan", daemon=True)
        self.found: Future[list[str]] = Future()
        self._file = user_cache_path("taskyard") / f"private-files-{platform.node()}"

    def run(self) -> None:
        self.found.set_result(self._load_or_scan())
        while True:
            time.sleep(_RESCAN_SECONDS / 10)
            self.found.result()[:] = self._load_or_scan()

    def _load_or_scan(self) -> list[str]:
        with suppress(OSError):
            status = self._file.stat()
            if status.st_uid == os.getuid() and 0 <= time.time() - status.st_mtime < _RESCAN_SECONDS:
                return [os.fsdecode(path) for path in self._file.read_bytes().split(b"\0") if path]
        found = list(_scan("/usr", False))
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_private(self._file, os.fsencode("\0".join(found)))
        return found


@cache
def _scanner() -> _Scanner:
    (scanner := _Scanner()).start()
    return scanner


def _scan(folder: str, is_code: bool) -> Iterator[str]:
    for entry in entries(folder):
        with suppress(OSError):  # It has just gone, or the user may not read it either.
            if entry.is_dir(follow_symlinks=False):
                if _PACKAGES.fullmatch(entry.name):
                    continue
                begins_code = not is_code and bool(CODE.fullmatch(entry.name))
                if begins_code or is_public(entry.stat()):
                    yield from _scan(entry.path, is_code or begins_code)
                elif is_code and os.access(entry.path, os.X_OK):
                    yield entry.path
            elif is_code and entry.is_file(follow_symlinks=False) and not is_public(entry.stat()):
                with Path(entry.path).open("rb") as file:
                    if file.read(4) != b"\x7fELF":  # A compiled program is a tool, and holds no password.
                        yield entry.path
