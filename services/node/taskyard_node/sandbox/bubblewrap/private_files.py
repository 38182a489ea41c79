"""Finds what the node's user keeps to itself under /usr, which a sandbox otherwise shows whole.

A task is that user to the kernel, so a file's mode does not hide it.
"""

import os
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress

from taskyard_node.sandbox.bubblewrap.code_scan import CODE
from taskyard_node.sandbox.bubblewrap.etc import is_public
from taskyard_node.sandbox.bubblewrap.installations import CREDENTIALS
from taskyard_node.storage.paths import entries, lineage

# Each costs a mount. Past this, their folder is covered instead.
_MOST_IN_A_FOLDER = 50


def private_files(
    needed: Container[str], program_folders: Container[str], in_code: Sequence[str]
) -> set[str]:
    """`needed` has the tools' files, and each folder above them."""

    def private(entry: os.DirEntry[str], is_closed: bool) -> Iterator[str]:
        """`is_closed` if a folder above it is private."""
        path, is_folder = entry.path, entry.is_dir(follow_symlinks=False)
        is_code = is_folder and CODE.fullmatch(entry.name) and "/etc/" not in path
        if entry.is_symlink() or (is_code and (path in needed or not is_closed)):
            return
        with suppress(OSError):  # It has just gone.
            is_closed = is_closed or not is_public(entry.stat())
        if is_closed and path not in needed:
            if os.access(path, os.X_OK if is_folder else os.R_OK):
                yield path
        elif is_closed and (path in program_folders or f"{path}/bin" in needed):
            yield from _credentials(path)
        elif is_folder:
            found = [each for inner in entries(path) for each in private(inner, is_closed)]
            is_too_many = len(found) > _MOST_IN_A_FOLDER and path not in needed and path != "/usr/local"
            yield from [path] if is_too_many else found

    covered = {path for entry in entries("/usr") for path in private(entry, False)}
    for path in _gathered(in_code, needed):
        covered.update(_credentials(path) if path in needed else [path])
    return covered


def _gathered(paths: Sequence[str], needed: Container[str]) -> set[str]:
    """With the folders that hold too many in their place, unless every program may need those."""
    found = set(paths)
    for folder in sorted({each for path in paths for each in lineage(path)} - found, key=len, reverse=True):
        name = os.path.basename(folder)  # noqa: PTH119
        if (
            folder not in needed
            and not CODE.fullmatch(name)
            and "-linux-" not in name
            and folder.count("/") > 2
        ):
            inside = {path for path in found if path.startswith(f"{folder}/")}
            found = found - inside | {folder} if len(inside) > _MOST_IN_A_FOLDER else found
    return found


def _credentials(installation: str) -> Iterator[str]:
    return (each.path for each in entries(installation) if CREDENTIALS.fullmatch(each.name))
