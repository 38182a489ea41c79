"""The change under judgement, and the few questions that are asked of its two commits."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

from taskyard_node.environment.source.snapshot import Snapshot

# What parsers raise on a malformed file, and what walking a well-formed one of the wrong shape raises.
MALFORMED = (ValueError, TypeError, AttributeError, LookupError, SyntaxError, RecursionError)

# By path, the text that the second run gets in place of a mixed file. None if it gets no such file.
Texts = dict[str, str | None]


class Tree:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._texts: Texts = {}

    def text(self, path: str) -> str | None:
        if path not in self._texts:
            content = self.snapshot.read(path)
            self._texts[path] = None if content is None else content.decode(errors="surrogateescape")
        return self._texts[path]

    def has(self, path: str) -> bool:
        return self.text(path) is not None

    def mode(self, path: str) -> str | None:
        """Lists the whole tree."""
        entry = self.snapshot.entries.get(path)
        return entry.mode if entry else None

    def under(self, folder: str) -> list[str]:
        """Lists the whole tree."""
        prefix = f"{folder}/" if folder else ""
        rest = (self._paths[at] for at in range(bisect_left(self._paths, prefix), len(self._paths)))
        return list(takewhile(lambda path: path.startswith(prefix), rest))

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(self.snapshot.entries)


class Change:
    def __init__(self, start: Snapshot, end: Snapshot) -> None:
        self.start, self.end = Tree(start), Tree(end)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def folders(path: str) -> Iterator[str]:
    """Those that hold the path, innermost first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path
