"""Symbolic links within a commit."""

import os
import posixpath

from taskyard_node.environment.source.snapshot import SYMLINK, Snapshot

MAX_LINKS = 8


def resolve(snapshot: Snapshot, path: str) -> list[str]:
    """The links that lead from this path, and last where they end: "" if they go round."""
    passed: list[str] = []
    while len(passed) <= MAX_LINKS:
        parts = path.split("/")
        for end in range(1, len(parts) + 1):
            link = "/".join(parts[:end])
            if (entry := snapshot.entries.get(link)) and entry.mode == SYMLINK:
                target = os.fsdecode(snapshot.read(link) or b"")
                path = posixpath.normpath(posixpath.join(posixpath.dirname(link), target, *parts[end:]))
                passed.append(link)
                break
        else:
            return [*passed, path]
    return [*passed, ""]
