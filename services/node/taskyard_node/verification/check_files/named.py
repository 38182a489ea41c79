"""The paths that the checks' commands name, directly or through scripts and config."""

import re
from fnmatch import fnmatchcase
from posixpath import basename, dirname

from taskyard_node.environment.source.paths import join
from taskyard_node.environment.source.snapshot import SYMLINK
from taskyard_node.verification.check_files.change import Tree, folders
from taskyard_node.verification.check_files.conventions import TEST_NAMES
from taskyard_node.verification.check_files.roles import SOURCE, is_product, is_tooling, sounds_like_check


class Named:
    def __init__(self, start: Tree) -> None:
        self._start = start
        self.paths: set[str] = set()  # Files, and folders with all that they hold.
        self.globs: set[str] = set()
        self.searched: set[str] = set()  # Where a runner looks for tests. The product may be there too.
        self.scripts: set[str] = set()  # These may load the files beside them.
        self.must_not_appear: set[str] = set()
        self.programs: set[str] = set()  # Those found on PATH.
        self.makefiles: set[str] = set()
        self.runs_doctests = False

    def add(self, path: str) -> str:
        """Adds a path and what it leads to if it is a link. Returns the last of them."""
        seen = set()
        while path and path not in seen:
            seen.add(path)
            target = self._start.text(path)
            if not target or "\n" in target or self._start.mode(path) != SYMLINK:
                break
            path = join(dirname(path), target)
        self.paths |= seen
        return path

    def add_tests(self, path: str, *, runs_every_file: bool = False) -> None:
        if re.search(r"[*?[{]", path):
            self.globs.update(_alternatives(path))
        elif not path or is_product(path):
            return
        elif runs_every_file or sounds_like_check(basename(path)) or "." in basename(path):
            self.add(path)
        else:
            self.searched.add(path)

    def __contains__(self, path: str) -> bool:
        places = [path, *folders(path)]
        return (
            not self.paths.isdisjoint(places)
            or any(_matches(path, glob) for glob in self.globs)
            or any(self._holds_only_tests(each) for each in self.searched.intersection(places))
            or any(self._is_new(each) for each in self.must_not_appear.intersection(places))
            or (basename(path) in self.programs and self._is_new(path))  # Its folder may be on PATH.
            or any(self._loads(script, path) for script in self.scripts)
        )

    def _is_new(self, path: str) -> bool:
        return not self._start.has(path) and not self._start.under(path)

    def _holds_only_tests(self, folder: str) -> bool:
        code = [path for path in self._start.under(folder) if SOURCE.fullmatch(path)]
        others = [path for path in code if path not in TEST_NAMES]
        helpers = re.compile(r"__init__|conftest|helper|util|fixture|common|base|support")
        return len(others) < len(code) and all(helpers.match(basename(path)) for path in others)

    def _loads(self, script: str, path: str) -> bool:
        folder, stem = dirname(script), basename(path).partition(".")[0]
        if not stem or not is_tooling(path) or not path.startswith(f"{folder}/" if folder else ""):
            return False
        loading = rf"\b(import|from|require\w*)\b.*\b{re.escape(stem)}\b"
        is_near = bool(folder) or "/" not in path
        return is_near and re.search(loading, self._start.text(script) or "") is not None


def _alternatives(glob: str) -> list[str]:
    globs = [glob]
    for _ in range(3):
        split = (re.split(r"\{([^{}]*)\}", each, maxsplit=1) for each in globs)
        globs = [
            parts[0] + choice + "".join(parts[2:])
            for parts in split
            for choice in (parts[1].split(",")[:10] if parts[1:] else [""])
        ]
    return globs


def _matches(path: str, glob: str) -> bool:
    if "**" not in glob and path.count("/") != glob.count("/"):
        return False
    if not fnmatchcase(path, glob.replace("**/", "*")):
        return False
    # "*.py" or "src/**" takes in the product, where "check_*.py" or "qa/*.js" does not.
    picks_by_name = re.fullmatch(r"\*+(\.[^.]*)?", basename(glob)) is None
    return picks_by_name or not (is_product(path) or glob.startswith("*"))
