"""Clears the places where every task of a runner can write, so that none finds what another left."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from taskyard_node.storage.folders import discard


def clear(folders: Sequence[Path], spare: Path) -> None:
    """Remove this user's files from the folders, and its System V objects. No task may be running."""
    for folder in folders:
        for path in folder.glob("*"):
            with suppress(OSError):
                if path.lstat().st_uid == os.getuid() and not spare.is_relative_to(path):
                    discard(path)
    if folders and any(len(table.read_text().splitlines()) > 1 for table in Path("/proc/sysvipc").glob("*")):
        subprocess.run(["ipcrm", "--all"], capture_output=True)
