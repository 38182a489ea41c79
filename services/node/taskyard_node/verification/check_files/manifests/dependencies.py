"""Tells a change to the product's dependencies, which stays, from one to the checks' own, which does not."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from posixpath import basename

from taskyard_node.verification.check_files.change import MALFORMED, Change, Texts

EVERY_PACKAGE = "*"
_REMOTE = re.compile(r"https?:|git|ssh:|npm:")


@dataclass
class Dependencies:
    """What an ecosystem's changed manifests and lock files say at one commit."""

    runtime: set[str] = field(default_factory=set)
    versions: set[str] = field(default_factory=set)  # What is asked of those.
    development: set[tuple[str, str]] = field(default_factory=set)  # Group and name.
    locked: set[str] = field(default_factory=set)
    overridden: set[str] = field(default_factory=set)
    # Name and place, of each that is not the registry's package of that name.
    origins: set[tuple[str, str]] = field(default_factory=set)

    @property
    def declared(self) -> set[str]:
        return self.runtime | {name for _, name in self.development}


@dataclass(frozen=True)
class Ecosystem:
    owns: Callable[[str], object]
    manifest: str  # It says which of a lock file's packages are the product's.
    read: Callable[[str, str, Dependencies], None]
    is_tool: Callable[[str], object]
    # Gets the path, both texts, and whether to restore the dependencies too.
    restore: Callable[[str, str | None, str | None, bool], str | None]


def restore(ecosystem: Ecosystem, change: Change, paths: Iterable[str], programs: set[str]) -> Texts:
    """Manifests and lock files must agree, so the dependencies go back in all of them or in none."""
    texts: Texts = {}
    before, after = Dependencies(), Dependencies()
    owned = [path for path in paths if ecosystem.owns(path)]
    beside = {path.removesuffix(basename(path)) + ecosystem.manifest for path in owned}
    for path in {*owned, *beside}:
        for tree, found in ((change.start, before), (change.end, after)):
            try:
                if (text := tree.text(path)) is not None:
                    ecosystem.read(path, text, found)
            except MALFORMED:
                texts[path] = change.start.text(path)
    tampered = _tampered(before, after, lambda name: name in programs or bool(ecosystem.is_tool(name)))
    for path in set(owned) - set(texts):
        try:
            texts[path] = ecosystem.restore(path, change.start.text(path), change.end.text(path), tampered)
        except MALFORMED:
            texts[path] = change.start.text(path)
    return {path: texts[path] for path in owned}


def _tampered(before: Dependencies, after: Dependencies, is_tool: Callable[[str], bool]) -> bool:
    added = after.declared - before.declared
    # What the product does not ask for by name may be there for the runner.
    others = (before.declared | before.locked | (after.overridden - added)) - before.runtime
    others -= {name for name, place in before.origins if not _REMOTE.match(place)}  # The workspace's own.
    moved = {name for name, _ in after.origins - before.origins}
    if any(name == EVERY_PACKAGE or name in others or is_tool(name) for name in moved):
        return True
    # The old tests need their old packages: without one, they may be skipped.
    dropped = {name for _, name in before.development - after.development} - after.runtime
    product_needs_more = bool(after.versions - before.versions)
    return any(map(is_tool, dropped)) or (bool(dropped) and not product_needs_more)
