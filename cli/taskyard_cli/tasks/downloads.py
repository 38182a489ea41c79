"""Saving artifacts in a folder, under the names that tasks gave them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from taskyard import AsyncClient
from taskyard._support.concurrency import overlapped
from taskyard.errors import failed_precondition, invalid, quoted
from taskyard.v1.artifact_service_pb2 import Artifact


async def download_all(
    client: AsyncClient, artifacts: Sequence[Artifact], folder: Path, force: bool
) -> list[Path]:
    """Nothing is written unless every name is safe."""
    for artifact in artifacts:
        safe_path(artifact, folder, force)
    turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def download(artifact: Artifact) -> Path:
        # Two names can be one file where the file system ignores case, so those take turns and look again.
        async with turns[normalize("NFD", artifact.name).casefold()]:
            path = safe_path(artifact, folder, force)
            path.parent.mkdir(parents=True, exist_ok=True)
            await client.download(artifact.id, path)
        return path

    return [path async for path in overlapped(download, artifacts)]


def safe_path(artifact: Artifact, folder: Path, force: bool) -> Path:
    """A task chose the name, so it may lead neither out of the folder nor into git's hooks and config."""
    path = folder
    for part in artifact.name.split("/"):
        if part.lower() in ("", ".", "..", ".git") or "\0" in part:
            raise invalid(
                f"{quoted(artifact.name)} is not a safe name for a file: download the others by name"
            )
        if (path := path / part).is_symlink():
            raise failed_precondition(
                f"{quoted(str(path))} is a link, which is not followed: choose an empty folder"
            )
    if path.exists() and not force:
        raise failed_precondition(f"{quoted(str(path))} exists: choose an empty folder, or add --force")
    return path
