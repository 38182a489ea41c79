"""A commit as detection reads it. What is missing or malformed reads as empty, and the tool complains."""

import configparser
import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from taskyard_node.environment.detect.values import Table, table
from taskyard_node.environment.source.links import resolve
from taskyard_node.environment.source.paths import ancestry, inside, join, outermost_first
from taskyard_node.environment.source.patterns import exactly
from taskyard_node.environment.source.snapshot import Snapshot

WHOLE_TREE = "*"
#: Where toolchain managers look for the versions that a project wants.
VERSION_FILES = (".tool-versions", "mise.toml", ".mise.toml")
MAX_DEPTH = 3
MAX_PROJECTS = 16
# Folders whose manifests describe something other than the product, or need an SDK of their own.
_ASIDE = re.compile(
    r"""[._].*|(.*[-_])?(examples?|samples?|demos?|fixtures?|templates?|docs?|tests?|benchmarks?)
    |(examples?|samples?|tests?)[-_].*|documentation|website|tutorials?|playgrounds?|testdata|testing|specs?|e2e
    |bench|benches|fuzz|vendor|vendored|third[-_]?party|3rdparty|extern|external|deps|node_modules
    |bower_components|site-packages|venv|build|dist|target|android|ios|\{\{.*""",
    re.IGNORECASE | re.VERBOSE,
)


class Tree:
    """Paths are from the root, whose own folder is ""."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.entries = snapshot.entries
        self._tables: dict[str, Table] = {}

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """The folders that hold a file of each name."""
        folders = defaultdict(list)
        for path in self.entries:
            folder, _, name = path.rpartition("/")
            folders[name].append(folder)
        return dict(folders)

    def holding(self, *names: str) -> list[str]:
        """The folders that hold one of these files, outermost first."""
        return outermost_first(folder for name in names for folder in self.by_name.get(name, ()))

    def candidates(self, *names: str) -> list[str]:
        return [folder for folder in self.holding(*names) if may_be_project(folder)]

    def has(self, folder: str, *names: str) -> bool:
        return any(join(folder, name) in self.entries for name in names)

    def text(self, folder: str, name: str) -> str:
        data = self._snapshot.read(resolve(self._snapshot, join(folder, name))[-1]) or b""
        return data.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\0", "")

    def toml(self, folder: str, name: str) -> Table:
        return self.parsed(folder, name, tomllib.loads)

    def json(self, folder: str, name: str) -> Table:
        return self.parsed(folder, name, json.loads)

    def ini(self, folder: str, name: str) -> Table:
        return self.parsed(folder, name, _ini)

    def parsed(self, folder: str, name: str, parse: Callable[[str], Any]) -> Table:
        path = join(folder, name)
        if path not in self._tables:
            try:
                self._tables[path] = table(parse(self.text(folder, name)))
            except (ValueError, RecursionError, configparser.Error):
                self._tables[path] = {}
        return self._tables[path]

    def inputs(self, folder: str, *names: str) -> list[str]:
        """Patterns for these files or folders, there or not, and for what they link to."""
        paths = (
            path for name in names for path in resolve(self._snapshot, join(folder, name)) if inside(path)
        )
        return [exactly(path) if path not in ("", ".") else WHOLE_TREE for path in paths]

    def present(self, folder: str, *names: str) -> list[str]:
        """As `inputs`, for files that few projects have. MANIFESTS must name them."""
        return self.inputs(folder, *(name for name in names if self.has(folder, name)))

    def inherited(self, folder: str, *names: str) -> list[str]:
        """As `present`, for files that a tool also looks for in the folders above."""
        return [each for above in ancestry(folder) for each in self.present(above, *names)]


def may_be_project(folder: str) -> bool:
    # A colon would split the folder's entry in PATH.
    if folder.count("/") >= MAX_DEPTH or ":" in folder or not folder.isprintable():
        return False
    return not any(map(_ASIDE.fullmatch, folder.split("/")))


def matching(folders: Iterable[str], root: str, globs: Iterable[str]) -> list[str]:
    """The folders that a workspace's globs name. One that starts with ! takes some out again."""
    wanted: list[str] = []
    unwanted: list[str] = []
    for glob in globs:
        (unwanted if glob.startswith("!") else wanted).append(_glob(join(root, glob.removeprefix("!"))))
    if not wanted:
        return []
    found = re.compile(f"(?!(?:{'|'.join(unwanted)})$)(?:{'|'.join(wanted)})")
    return [each for each in folders if each != root and found.fullmatch(f"{each}/")]


def _glob(glob: str) -> str:
    def piece(found: re.Match[str]) -> str:
        if len(found[0]) > 1 and found[0][0] == "{":
            return f"(?:{'|'.join(map(re.escape, found[0][1:-1].split(',')))})"
        return {"*": "[^/]*", "?": "[^/]", "[": "[^/]"}.get(found[0][0]) or re.escape(found[0])

    return "".join(
        "(?:[^/]+/)*" if part == "**" else re.sub(r"\{[^{}]*\}|\[[^]]+\]|\*+|.", piece, part) + "/"
        for part in glob.split("/")
    )


def _ini(text: str) -> Table:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return {name: dict(section) for name, section in parser.items()}
