"""Paths from a repository's root, which is "". One that leaves it begins with "/" or ".."."""

import posixpath
from collections.abc import Iterable


def join(folder: str, name: str) -> str:
    path = posixpath.normpath(posixpath.join(folder, name))
    return "" if path == "." else path


def inside(path: str) -> bool:
    return path.split("/")[0] != ".." and not path.startswith("/")


def relative(path: str, folder: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{folder}")


def ancestry(folder: str) -> list[str]:
    """The folder and those above it, nearest first."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:end]) for end in range(len(parts), -1, -1)]


def under(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


def outermost_first(folders: Iterable[str]) -> list[str]:
    return sorted(set(folders), key=lambda folder: (folder.count("/"), folder))
