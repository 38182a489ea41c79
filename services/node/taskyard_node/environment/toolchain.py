"""The operator's toolchain, as a shell in the repository would pick it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from taskyard_node.environment.snapshot import Snapshot


@dataclass(frozen=True)
class Toolchain:
    #: Folders for PATH, after the project's own.
    path: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    #: Changes whenever one of the tools does.
    fingerprint: str = ""
    #: For the log.
    notes: tuple[str, ...] = ()


def select(snapshot: Snapshot, tools: Sequence[str], checkout: Path | None) -> Toolchain:
    """`checkout` is the submitter's own, if it is on this machine. It blocks, and runs for every task."""
    found = [os.path.realpath(path) for path in filter(None, map(shutil.which, tools))]
    return Toolchain(fingerprint=repr([(path, Path(path).stat().st_mtime_ns) for path in found]))
