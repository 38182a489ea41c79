"""Files that only their owner may read, and that a crash or a reader finds either whole or as they were."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

DRAFT_SUFFIX = ".new"


def write_private(path: Path, data: str | bytes, *, replace: bool = True) -> None:
    descriptor, name = tempfile.mkstemp(DRAFT_SUFFIX, ".", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
        publish(Path(name), path, replace=replace)
    finally:
        Path(name).unlink(missing_ok=True)


def publish(draft: Path, path: Path, *, replace: bool = True) -> None:
    draft.chmod(0o600)
    flush(draft)
    if replace:
        draft.replace(path)
    else:
        with suppress(FileExistsError):
            path.hardlink_to(draft)
    flush(path.parent)


def keep_mode(draft: Path, path: Path) -> None:
    """The file that a draft will replace may be private. Its right to be run is not passed on."""
    with suppress(FileNotFoundError):
        draft.chmod(path.stat().st_mode & 0o666)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
