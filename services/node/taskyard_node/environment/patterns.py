"""Sets of paths, written as in .gitignore."""

import re
from collections.abc import Iterable

from pathspec import GitIgnoreSpec


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = tuple(lines)
        self._spec = GitIgnoreSpec.from_lines(self.lines)
        # Most paths lack every pattern's longest plain part, and one search for those is ten times faster.
        plain = (max(re.split(r"\[.*\]|[*?/\\!\s]", line), key=len) for line in self.lines)
        self._hint = re.compile("|".join(map(re.escape, plain)))

    def __contains__(self, path: str) -> bool:
        return self._hint.search(path) is not None and self._spec.match_file(path)

    def among(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if path in self] if self.lines else []
