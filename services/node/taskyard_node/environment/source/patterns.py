"""Sets of paths, written as in .gitignore."""

import re
from collections.abc import Iterable

from pathspec import GitIgnoreSpec

from taskyard.errors import quoted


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


def exactly(path: str) -> str:
    """The pattern for this path from the root, and for all that is under it."""
    return "/" + re.sub(r"[\\*?\[\]{]| $", r"\\\g<0>", path).replace("\n", "?")


def check_pattern(line: str) -> str:
    """Refuses what git would take and then never match."""
    body = line.removeprefix("!")
    if not body.strip("/ "):
        advice = 'name a file or folder, or "*" for all'
    elif {".", ".."} & set(body.split("/")) or "//" in body:
        advice = 'write it from the repository\'s root, as "/src/**", with no "." or ".."'
    elif line.startswith("#"):
        advice = "put a backslash before the #"
    elif line != line.lstrip() or "\n" in line:
        advice = "remove the space or line break"
    elif re.search(r"\\\w", line.replace("\\\\", "")):
        advice = "use / between folders"
    elif re.search(r"(?<!\\)\{[^{}]*,[^{}]*\}", line):
        advice = "braces are not expanded, so write one pattern for each"
    elif re.search(r"(?<!\\)\[[^\]]*$", line):
        advice = "close the [, or put a backslash before it"
    else:
        try:
            Patterns([line])
        except (ValueError, re.error):
            advice = "write it as in .gitignore"
        else:
            return line
    raise ValueError(f"has the pattern {quoted(line)}, which matches nothing; {advice}")
