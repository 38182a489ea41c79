"""Finds the files that the checks consist of among those that a change touches, and what they were."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from taskyard_node.environment.source.patterns import Patterns
from taskyard_node.environment.source.snapshot import GITLINK, SYMLINK, Snapshot
from taskyard_node.verification.check_files import doctests, rust
from taskyard_node.verification.check_files.change import MALFORMED, Change, Texts, encode, folders
from taskyard_node.verification.check_files.commands.follower import follow
from taskyard_node.verification.check_files.conventions import Conventions
from taskyard_node.verification.check_files.manifests import builds, dependencies
from taskyard_node.verification.check_files.manifests.cargo import CARGO
from taskyard_node.verification.check_files.manifests.javascript import JAVASCRIPT
from taskyard_node.verification.check_files.manifests.python import PYTHON
from taskyard_node.verification.check_files.named import Named


class Original(NamedTuple):
    mode: str
    content: bytes  # Of a link, its target. Of a submodule, its commit's id.


def originals(
    start: Snapshot, end: Snapshot, changed: Sequence[str], commands: Sequence[str], extra: Patterns
) -> dict[str, Original | None]:
    """By changed check file, what the second run must have there. None stands for no file."""
    change = Change(start, end)
    conventions, named = Conventions(change), follow(change.start, commands)
    whole = {path for path in changed if path in extra or path in conventions}
    mixed = _mixed(change, [path for path in changed if path not in whole], named)
    whole |= {path for path in changed if path not in whole and path not in mixed and path in named}
    found: dict[str, Original | None] = {}
    for path, text in mixed.items():
        if text == change.end.text(path) and (path.endswith((".rs", ".py")) or _is_plain(change, path)):
            continue
        if text is None or text == change.start.text(path) or not _is_plain(change, path):
            whole.add(path)
        else:
            found[path] = Original(end.entries[path].mode, encode(text))
    found |= {path: _at_start(start, path) for path in whole}
    return found | dict.fromkeys(_in_the_way(changed, [path for path in found if found[path]]))


def _mixed(change: Change, paths: list[str], named: Named) -> Texts:
    """What becomes of the files that hold both the product's and the checks' parts."""
    texts = rust.restore(change, [path for path in paths if path not in named.paths])
    for ecosystem in (PYTHON, JAVASCRIPT, CARGO):
        texts |= dependencies.restore(ecosystem, change, paths, named.programs)
    for path in paths:
        try:
            if builds.owns(path) or path in named.makefiles:
                texts[path] = builds.restore(change, path, paths)
            elif named.runs_doctests and path.endswith(".py") and path not in texts and path not in named:
                texts[path] = doctests.restore(change.start.text(path), change.end.text(path))
        except MALFORMED:
            texts[path] = change.start.text(path)
    return texts


def _is_plain(change: Change, path: str) -> bool:
    return {change.start.mode(path), change.end.mode(path)}.isdisjoint((SYMLINK, GITLINK))


def _at_start(start: Snapshot, path: str) -> Original | None:
    if not (entry := start.entries.get(path)):
        return None
    return Original(entry.mode, entry.blob.encode() if entry.mode == GITLINK else start.read(path) or b"")


def _in_the_way(changed: Sequence[str], restored: Collection[str]) -> list[str]:
    """Files where a restored one needs a folder, and those within a folder where it needs to be a file."""
    files, needed = set(restored), {folder for path in restored for folder in folders(path)}
    return [path for path in changed if path in needed or not files.isdisjoint(folders(path))]
