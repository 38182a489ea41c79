"""Reads the rules of a Makefile or a justfile, well enough to say which commands a goal may run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from taskyard_node.verification.check_files.commands.shell import UNKNOWN

_ASSIGNMENT = re.compile(r"(?:export |override )?\s*([\w.-]+)\s*([:?+!]*)=\s*(.*)")
_REFERENCE = re.compile(r"\$\$|\$[({]([\w.-]+)[)}]|\{\{\s*([\w-]+)\s*\}\}|\$\((?:shell|wildcard) ([^()$]*)\)")
_LONGEST_LINE = 20_000


class Makefile:
    def __init__(self, path: str, read: Callable[[str], str | None]) -> None:
        self.files: list[str] = []
        self._read, self._is_just = read, path.lower().endswith("justfile")
        self._variables = {"MAKE": "make", "CURDIR": ".", "PWD": ".", "SHELL": "sh"}
        self._needs: dict[str, list[str]] = defaultdict(list)
        self._recipes: dict[str, list[str]] = defaultdict(list)
        self._parse(path)

    def targets(self, goals: Sequence[str]) -> list[str]:
        """The goals, or the default one, and all that they need."""
        first = [target for target in self._needs if not target.startswith(".")][:1]
        found = list(goals or self._variables.get(".DEFAULT_GOAL", "").split() or first)
        for target in found:
            found += [each for each in dict.fromkeys(self._needs.get(target, ())) if each not in found]
        return found

    def is_file_target(self, target: str) -> bool:
        """Whether a file of that name would make it up to date."""
        return not self._is_just and target in self._recipes and target not in self._needs.get(".PHONY", ())

    def recipe(self, target: str) -> Iterator[str]:
        needs = self._needs.get(target) or [UNKNOWN]
        for line in self._recipes.get(target, ()):
            line = line.replace("$@", target).replace("$<", needs[0]).replace("$^", " ".join(needs))
            yield self._expand(line).lstrip("@+- \t").replace("$$", "$")

    def _parse(self, path: str) -> None:
        if path in self.files:
            return
        self.files.append(path)
        targets: list[str] = []
        for line in (self._read(path) or "").replace("\\\n", " ").splitlines():
            if line.startswith(("\t", " ") if self._is_just else "\t"):
                for target in targets:
                    self._recipes[target].append(line)
                continue
            line = line.partition("#")[0].strip()
            if assigned := _ASSIGNMENT.fullmatch(line):
                name, kind, value = assigned.groups()
                before = self._variables.get(name, "") if kind == "+" else ""
                self._variables[name] = " ".join([before, value.strip("'\"")]).strip()
            elif included := re.match(r"(?:[-s]?include|import\??) (.*)", line):
                for each in self._expand(included[1]).split():
                    self._parse(each.strip("'\""))
            elif ":" in line:
                left, _, right = self._expand(line).partition(":")
                needs, _, inline = right.lstrip(":").partition(";")
                targets = left.lstrip("@").split()[: 1 if self._is_just else None]
                for target in targets:
                    self._needs[target] += needs.split()
                    if inline:
                        self._recipes[target].append(inline)

    def _expand(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            if found[3] is not None:
                return f"`{found[3]}`" if found[0].startswith("$(shell") else found[3]
            return found[0] if found[0] == "$$" else self._variables.get(found[1] or found[2], UNKNOWN)

        for _ in range(5):  # Variables may refer to each other, even in a circle.
            text = _REFERENCE.sub(value, text)[:_LONGEST_LINE]
        return text
