"""Finds the files that the checks consist of among those that a change touches, and what they were."""

from collections.abc import Sequence
from typing import NamedTuple

from taskyard_node.environment.patterns import Patterns
from taskyard_node.environment.snapshot import Snapshot
from taskyard_node.verification.check_files.change import Change, folders
from taskyard_node.verification.check_files.conventions import Conventions


class Original(NamedTuple):
    mode: str
    content: bytes


def originals(
    start: Snapshot, end: Snapshot, changed: Sequence[str], commands: Sequence[str], extra: Patterns
) -> dict[str, Original | None]:
    """By changed check file, what the second run must have there. None stands for no file."""
    change = Change(start, end, changed)
    conventions = Conventions(change.start)
    found = {path: _whole(start, path) for path in changed if path in conventions or path in extra}
    kept = {path for path, original in found.items() if original}
    needed = {folder for path in kept for folder in folders(path)}
    return found | {p: None for p in changed if p in needed or not kept.isdisjoint(folders(p))}


def _whole(start: Snapshot, path: str) -> Original | None:
    entry = start.entries.get(path)
    return Original(entry.mode, start.read(path) or b"") if entry else None
