"""Reading a repository's or the operator's files for an agent."""

import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from taskyard._support.limits import MIB
from taskyard_node.agents import files

Origin = Literal["repository", "project", "operator"]

MAX_FILE_BYTES = 8 * MIB
_MOST_FOLDERS = 5000
_CLUTTER = frozenset((".git", "node_modules", "__pycache__", ".venv"))
_CODE = re.compile(r"^```.*?(?:^```|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_MOST_IMPORTS = 100
_DEEPEST_IMPORT = 5


class File(NamedTuple):
    data: bytes
    executable: bool = False


@dataclass(frozen=True)
class Source:
    """The node reads as its own user, so a repository's links are followed only within the repository."""

    origin: Origin
    root: Path

    def label(self, path: Path) -> str:
        if not path.is_relative_to(self.root):
            return str(path)
        return f"{'~/' if self.origin == 'operator' else ''}{path.relative_to(self.root)}"

    def read(self, path: Path) -> File | None:
        """None unless it is a regular file within reach and within the limit."""
        if (real := self._real(path)) is None:
            return None
        top = self.root if self.origin == "repository" else real.parent
        if real == top or (file := files.open_file(top, real.relative_to(top), MAX_FILE_BYTES)) is None:
            return None
        with file:
            return File(file.read(MAX_FILE_BYTES), bool(os.fstat(file.fileno()).st_mode & stat.S_IXUSR))

    def text(self, path: Path) -> str | None:
        file = self.read(path)
        return None if file is None else file.data.decode("utf-8-sig", "replace")

    def walk(self, top: Path, *, hidden: bool = True) -> Iterator[Path]:
        """The files under a folder, shallowest first."""
        waiting, seen = deque([top]), set[Path]()
        while waiting and len(seen) < _MOST_FOLDERS:
            folder = waiting.popleft()
            if (real := self._real(folder)) is None or real in seen:
                continue
            seen.add(real)
            try:
                entries = sorted((each.name, each.is_dir()) for each in os.scandir(real))
            except OSError:
                continue
            for name, is_folder in entries:
                if name in _CLUTTER or (name.startswith(".") and not hidden):
                    continue
                if is_folder:
                    waiting.append(folder / name)
                else:
                    yield folder / name

    def imports(self, path: Path, text: str) -> Iterator[tuple[Path, str | None]]:
        """The files that a text names with @, and that those name. None stands for one out of reach."""
        waiting, seen = deque([(path, text, 0)]), {path}
        while waiting:
            path, text, depth = waiting.popleft()
            for name in _IMPORT.findall(_CODE.sub(" ", text)) if depth < _DEEPEST_IMPORT else ():
                name = name.replace("\\ ", " ")
                found = Path(
                    os.path.normpath(Path.home() / name[2:] if name[:2] == "~/" else path.parent / name)
                )
                if found in seen or len(seen) > _MOST_IMPORTS or "\0" in name:
                    continue
                if (imported := self.text(found)) is not None:
                    waiting.append((found, imported, depth + 1))
                elif self._real(found):  # A word such as @someone.
                    continue
                seen.add(found)
                yield found, imported

    def _real(self, path: PurePath) -> Path | None:
        if "\0" in str(path):
            return None
        real = Path(os.path.realpath(path))
        return real if self.origin != "repository" or real.is_relative_to(self.root) else None


def without_imports(text: str) -> str:
    """As code, a name is not imported. Parsers differ on what is code, so a way out also loses its @."""
    pattern = re.compile(f"{_CODE.pattern}|{_IMPORT.pattern}", _CODE.flags)
    text = pattern.sub(lambda found: f"`{found[0]}`" if found[1] else found[0], text)
    return re.sub(r"@(?=(\S{1,4096}))", lambda found: "" if _leads_out(found[1]) else "@", text)


def _leads_out(name: str) -> bool:
    """Not so `@/components/button`, a usual alias in JavaScript."""
    top = "/".join(os.path.normpath(name).lstrip("/").split("/")[:2])
    plain = re.split(r"[^\w./-]", top)[0]
    return (
        "../" in name or name[:2] == "~/" or (name[0] == "/" and bool(plain) and os.path.lexists(f"/{plain}"))
    )
