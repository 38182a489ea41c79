"""A commit's patch and statistics."""

import asyncio
import os
from pathlib import Path

from taskyard.git import Git
from taskyard.limits import KIB
from taskyard.v1.task_pb2 import Result

MAX_FILES_LISTED = 1000
MAX_LISTING_BYTES = 256 * KIB


async def summarise(git: Git, base: str, commit: str, patch: Path) -> Result:
    """Write the patch, and count its files and lines."""
    diff = ("diff-tree", "-r", "--find-renames")
    _, statistics = await asyncio.gather(
        git.run(*diff, "--patch", "--binary", f"--output={patch}", base, commit),
        git.fields(*diff, "--numstat", "-z", base, commit),
    )
    result, paths = Result(), []
    fields = iter(statistics)
    for entry in fields:
        added, removed, path = entry.split("\t", 2)
        paths += [path] if path else [next(fields), next(fields)]  # A rename has its two names next.
        if added != "-":  # Binary files have no lines.
            result.insertions += int(added)
            result.deletions += int(removed)
    room = MAX_LISTING_BYTES
    for name in sorted(map(os.fsencode, paths))[:MAX_FILES_LISTED]:
        if (room := room - len(name)) >= 0:
            result.files_changed.append(name.decode(errors="backslashreplace"))
    return result
