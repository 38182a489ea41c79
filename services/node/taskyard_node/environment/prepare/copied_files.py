"""`copy`: untracked files of the submitter's own checkout, such as .env."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from taskyard._screening.secret_fields import is_secret_name
from taskyard._support.limits import MIB
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_LIMIT_EXCEEDED
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.plan import Plan
from taskyard_node.environment.rules import RULES_FILE
from taskyard_node.workdir.manager import SHORTEST_KEY

MAX_BYTES, MAX_FILES = 64 * MIB, 1000
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*["']?([^\s"']+)""", re.MULTILINE)


class File(NamedTuple):
    content: bytes
    mode: int


def read_copies(
    plan: Plan, listed: Sequence[str], checkout: Path | None
) -> tuple[dict[str, File], list[str]]:
    """The files by path, and a note for each entry that gives none. `listed` is the node's own list."""
    files: dict[str, File] = {}
    notes, room = [], MAX_BYTES
    listed = [os.path.normpath(name) for name in listed]
    for name in dict.fromkeys([*plan.rules.copy_files, *listed]):
        if name not in listed:
            fix = f'add copy = ["{name}"] to its [repositories] table in the node\'s config'
            notes.append(f"{quoted(name)} was not copied, though {RULES_FILE} asks for it: {fix}")
        elif not checkout or not (checkout / name).exists():
            notes.append(
                f"{quoted(name)} was not copied: this node has no checkout of the repository with it"
            )
        elif os.path.realpath(checkout / name) != str(checkout / name) and name in plan.snapshot.entries:
            continue  # A tracked link, which the commit brings.
        else:
            for path in _files(checkout / name):
                relative, status = str(path.relative_to(checkout)), path.stat()
                if (room := room - status.st_size) < 0 or len(files) == MAX_FILES:
                    limit = f"{MAX_FILES:,} files or {MAX_BYTES // MIB} MiB"
                    message = f"`copy` names more than {limit}: show large data with `mounts` instead"
                    raise AttemptFailed(FAILURE_CODE_LIMIT_EXCEEDED, message)
                if relative not in plan.snapshot.entries:
                    files[relative] = File(path.read_bytes(), status.st_mode & 0o777)
    return files, notes


def write_copies(files: Mapping[str, File], work: Path) -> None:
    """Whatever the commit has at such a path, or on the way there, stays."""
    for name, file in files.items():
        path = work / name
        nearest = next(parent for parent in path.parents if os.path.lexists(parent))
        if nearest.resolve() == nearest and nearest.is_dir() and not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            path.chmod(file.mode)


def keys_in(files: Mapping[str, File]) -> Iterator[str]:
    for file in files.values():
        for name, value in _ASSIGNMENT.findall(file.content[:MIB].decode(errors="replace")):
            if is_secret_name(name) and len(value) >= SHORTEST_KEY:
                yield value


def _files(path: Path) -> Iterator[Path]:
    """The operator's own link to a file is followed. Links in a folder could be a commit's."""
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path):
        inner = (Path(folder, name) for name in sorted(names))
        yield from (each for each in inner if each.is_file() and not each.is_symlink())
