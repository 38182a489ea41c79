"""Tells a checkout of the task's project, and the project's code in it from what else is kept there."""

import os
import re
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from taskyard_node.environment.source.snapshot import Snapshot
from taskyard_node.machine.mirrors.settings import Stamp, stamp
from taskyard_node.machine.toolchains.files import text_of
from taskyard_node.storage.paths import lineage

_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py", "package.json", "Cargo.toml", "go.mod")
_NAME = re.compile(r"""(?:\bname["']?\s*[=:]\s*["']?|^module )([\w@][\w@/.-]*)""", re.MULTILINE)
_BUILT = ("build", "dist", "lib", "out", "target")
_INSTALLED = ("node_modules", "site-packages")
# A folder with only these in it is there for untracked files.
_PLACEHOLDER = re.compile(r"(?i).*/(\.gitkeep|\.keep|\.gitignore|readme(\.\w+)?)")


@dataclass(frozen=True)
class OperatorCheckout:
    root: str
    #: The tracked files and their folders.
    tracked: frozenset[str]

    def is_code(self, inner: str) -> bool:
        """Whether it is tracked, or built from what is."""
        if inner in self.tracked:
            return True
        parts = inner.split("/")
        at = next(n for n in range(len(parts)) if "/".join(parts[: n + 1]) not in self.tracked)
        return parts[at] in _BUILT and not any(part in _INSTALLED for part in parts)


def checkout_around(path: str, snapshot: Snapshot, local: Path | None) -> OperatorCheckout | None:
    """`path` is a real one. Another clone counts if a manifest above the path names the same package."""
    steps = list(lineage(path))
    root = str(local) if str(local) in steps else next((s for s in steps if os.path.lexists(f"{s}/.git")), "")
    if not root:
        return None
    folders = [step[len(root) + 1 :] for step in steps[: steps.index(root) + 1]]
    if root != str(local) and not any(_has_same_name(root, folder, snapshot) for folder in folders):
        return None
    tracked = _tracked(root, stamp(f"{root}/.git/index") or stamp(f"{root}/.git"))
    return OperatorCheckout(root, tracked or _with_folders(list(snapshot.entries)))


def _has_same_name(root: str, folder: str, snapshot: Snapshot) -> bool:
    for name in _MANIFESTS:
        path = f"{folder}/{name}".lstrip("/")
        if path in snapshot.entries and (theirs := _NAME.search(text_of(f"{root}/{path}"))):
            ours = _NAME.search((snapshot.read(path) or b"").decode(errors="replace"))
            if ours and ours[1] == theirs[1]:
                return True
    return False


@lru_cache(8)
def _tracked(root: str, _index: Stamp) -> frozenset[str]:
    """By the checkout's own index, which still has the files that a task deletes."""
    command = ["git", "-c", "core.fsmonitor=false", "-C", root, "ls-files", "-z"]
    listed = subprocess.run(command, capture_output=True, env={"PATH": os.environ.get("PATH", "")}).stdout
    return _with_folders(os.fsdecode(listed).split("\0")[:-1])


def _with_folders(files: list[str]) -> frozenset[str]:
    return frozenset(step for path in files if not _PLACEHOLDER.fullmatch(path) for step in lineage(path))
