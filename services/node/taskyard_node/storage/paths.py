"""Path arithmetic on strings, which is several times faster than on Path objects."""

# ruff: noqa: PTH114, PTH115

import os
from collections.abc import Container, Iterator

_MAX_LINKS = 40


def lineage(path: str) -> Iterator[str]:
    """The path, then each folder above it, without the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_within(path: str, folders: Container[str]) -> bool:
    return any(step in folders for step in lineage(path))


def trace(path: str) -> tuple[str, dict[str, str]]:
    """Where an absolute path leads, and each link on the way with its target."""
    real, links, waiting, hops = "", {}, path.split("/")[::-1], 0
    while waiting:
        name = waiting.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{real}/{name}"
            if hops < _MAX_LINKS and os.path.islink(step):
                hops += 1
                links[step] = target = os.readlink(step)
                waiting += target.split("/")[::-1]
                real = "" if target.startswith("/") else real
            else:
                real = step
    return real or "/", links


def entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []
