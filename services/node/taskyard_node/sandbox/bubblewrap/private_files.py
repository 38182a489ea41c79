"""Finds what the node's user keeps to itself under /usr, which a sandbox otherwise shows whole.

A task is that user to the kernel, so a file's mode does not hide it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from taskyard_node.sandbox.bubblewrap.etc import is_public
from taskyard_node.storage.paths import entries

# Installed code, which a strict umask makes private too. It is also nearly all of the files.
_CODE = re.compile(r"s?bin|lib(32|64|x32|exec)?|include|share|node_modules|pkg|linux-.*")
# Each costs a mount.
_MOST_IN_A_FOLDER = 50


def private_files() -> set[str]:
    return {path for entry in entries("/usr") for path in _private(entry)}


def _private(entry: os.DirEntry[str]) -> Iterator[str]:
    is_folder = entry.is_dir(follow_symlinks=False)
    if is_folder and _CODE.fullmatch(entry.name):
        return
    with suppress(OSError):  # It has just gone.
        if not is_public(entry.stat(follow_symlinks=False)):
            if os.access(entry.path, os.X_OK if is_folder else os.R_OK):
                yield entry.path
        elif is_folder:
            found = [path for each in entries(entry.path) for path in _private(each)]
            yield from found if len(found) <= _MOST_IN_A_FOLDER or entry.name == "local" else [entry.path]
