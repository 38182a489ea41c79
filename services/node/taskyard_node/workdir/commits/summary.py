"""A commit's patch and statistics."""

import asyncio
import os
from pathlib import Path

from taskyard._git.command import Git
from taskyard._support.limits import KIB
from taskyard.v1.git_pb2 import LineOfWork
from taskyard.v1.task_pb2 import Result
from taskyard_node.workdir.commits.messages import shortened

MAX_FILES_LISTED = 1000
MAX_COMMITS_LISTED = 200
# A result has two such lists.
MAX_LISTING_BYTES = 128 * KIB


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
        result.file_count += 1
        paths += [path] if path else [next(fields), next(fields)]  # A rename has its two names next.
        if added != "-":  # Binary files have no lines.
            result.insertions += int(added)
            result.deletions += int(removed)
    room = MAX_LISTING_BYTES
    for name in sorted(map(os.fsencode, paths))[:MAX_FILES_LISTED]:
        if (room := room - len(name)) >= 0:
            result.files_changed.append(name.decode(errors="backslashreplace"))
    return result


async def list_commits(git: Git, start: str, commit: str) -> LineOfWork:
    line = LineOfWork(start_sha=start)
    if commit == start:
        return line
    options = ("--topo-order", "--no-commit-header", "--format=%H%x00%an%x00%s")
    rows = (await git.run("rev-list", *options, commit, f"^{start}", "--")).split(b"\n")[:-1]
    line.commit_count = len(rows)
    for row in rows[:MAX_COMMITS_LISTED]:
        sha, author, subject = row.decode(errors="replace").split("\0", 2)
        line.commits.add(sha=sha, author=shortened(author, 100), subject=shortened(subject, 200))
    return line
