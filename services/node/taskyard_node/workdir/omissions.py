"""What a checkpoint leaves out, so that one file which cannot be kept does not cost all the others."""

from collections.abc import Sequence
from pathlib import Path

from taskyard._support.limits import MIB
from taskyard.v1.task_pb2 import FAILURE_CODE_LIMIT_EXCEEDED
from taskyard_node.contract import AttemptFailed
from taskyard_node.workdir.files import UnfitFiles, named, status_inside

_LARGE_BYTES = 10 * MIB


class Omissions:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.paths: set[str] = set()
        self._large_files = False
        #: Whether the task's own commits are saved only as edits.
        self.commits = False

    def widen(self, failed: AttemptFailed) -> bool:
        """Leave out more. False if that cannot help."""
        if isinstance(failed, UnfitFiles) and not self.paths.issuperset(failed.paths):
            self.paths.update(failed.paths)
        elif failed.failure.code == FAILURE_CODE_LIMIT_EXCEEDED and not self._large_files:
            self._large_files = True
        elif failed.failure.code == FAILURE_CODE_LIMIT_EXCEEDED and not self.commits:
            self.commits = True
        else:
            return False
        return True

    def skips(self, path: str) -> bool:
        if (
            self._large_files
            and (status := status_inside(self._root, path))
            and status.st_size > _LARGE_BYTES
        ):
            self.paths.add(path)
        return path in self.paths

    def describe(self, secrets: Sequence[bytes]) -> str:
        files = (
            f"The latest changes to {named(sorted(self.paths), secrets)} could not be saved."
            if self.paths
            else ""
        )
        return " ".join(filter(None, [files, "Its commits were saved only as edits." * self.commits]))
