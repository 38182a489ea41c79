"""The files that a task puts in $TASKYARD_ARTIFACTS: kept from run to run, and uploaded after each."""

import asyncio
import json
import os
from collections.abc import Callable
from pathlib import Path

from taskyard._support.concurrency import overlapped
from taskyard._support.limits import (
    CHUNK_BYTES,
    MAX_ARTIFACT_BYTES,
    MAX_NAME_LENGTH,
    MAX_RUN_ARTIFACT_BYTES,
    MAX_RUN_ARTIFACTS,
    MIB,
)
from taskyard.errors import TaskyardError, quoted
from taskyard.redaction import stored_forms
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_FILE
from taskyard.v1.task_pb2 import Checkpoint
from taskyard_node.connection.transfers import Transfers
from taskyard_node.contract import AttemptFailed
from taskyard_node.storage.folders import move_over
from taskyard_node.task_io.results import over_limit
from taskyard_node.task_io.secrets import Secrets
from taskyard_node.workdir.files import holds, list_inside
from taskyard_node.workdir.plain import PlainWorkdir

INDEX = "artifacts.json"
_MAX_ENTRIES = 10 * MAX_RUN_ARTIFACTS


class ArtifactFolder:
    def __init__(self, scratch: Path, transfers: Transfers, secrets: Secrets) -> None:
        self._scratch, self._transfers, self._secrets = scratch, transfers, secrets
        self._files = PlainWorkdir(scratch, transfers, lambda: secrets.values, "artifacts")
        # Where the files were last stored.
        self._stored = Checkpoint()
        self._is_uploaded = False

    async def restore(self, checkpoint: Checkpoint, note: Callable[[str], None]) -> None:
        archive, index = checkpoint.files_artifact_id, checkpoint.index_artifact_id
        self._stored = Checkpoint(files_artifact_id=archive, index_artifact_id=index)
        await self._files.prepare(Checkpoint(bundle_artifact_id=archive))
        try:
            if index:
                await self._download(index)
        except AttemptFailed:
            note("The earlier run's artifacts are no longer stored")

    async def _download(self, index: str) -> None:
        await self._transfers.download(index, self._scratch / INDEX)
        folder = self._files.path.resolve()
        for entry in json.loads((self._scratch / INDEX).read_bytes()):
            path = (folder / entry["name"]).resolve()
            if path.is_relative_to(folder) and not entry.get("from_checks"):
                path.parent.mkdir(parents=True, exist_ok=True)
                await self._transfers.download(entry["id"], path)

    async def save(self, checkpoint: Checkpoint) -> str:
        """Add the files to the checkpoint. Says what it had to leave out."""
        try:
            if self._is_uploaded:
                return ""
            await asyncio.to_thread(_list, self._files.path)  # Past the limits, they would fail each run.
            self._stored = Checkpoint(files_artifact_id=(await self._files.snapshot()).bundle_artifact_id)
            return self._files.unsaved
        except (AttemptFailed, TaskyardError, OSError) as failed:
            return f"Its latest artifacts could not be saved: {failed}"
        finally:
            checkpoint.MergeFrom(self._stored)

    async def upload(self, of_checks: Path | None, note: Callable[[str], None]) -> None:
        """With the files that the checks left. The task's processes have ended by now."""
        folder, scratch, transfers, secrets = self._files.path, self._scratch, self._transfers, self._secrets
        from_checks = await asyncio.to_thread(_take_in, of_checks, folder) if of_checks else set()
        files, skipped = await asyncio.to_thread(_survey, folder, stored_forms(secrets.values))
        for name, reason in skipped:
            note(f"The artifact {quoted(name)} was left out: {reason}")

        nodes_own = {INDEX, *transfers.names}

        async def store(name: str) -> dict[str, object]:
            stored_as = name
            while stored_as in nodes_own or (stored_as != name and stored_as in files):
                stored_as = f"task-{stored_as}"
            stored = await transfers.store(folder / name, stored_as, ARTIFACT_KIND_FILE)
            return {
                "id": stored.id,
                "name": stored_as,
                "size": stored.size,
                "sha256": stored.sha256,
                "type": stored.media_type,
            } | ({"from_checks": True} if name in from_checks else {})

        index_id = ""
        if index := [entry async for entry in overlapped(store, files)]:
            (scratch / INDEX).write_text(json.dumps(index, indent=2) + "\n")
            index_id = (await transfers.store(scratch / INDEX, INDEX, ARTIFACT_KIND_FILE)).id
        self._stored, self._is_uploaded = Checkpoint(index_artifact_id=index_id), True


def _take_in(source: Path, folder: Path) -> set[str]:
    names = set(list_inside(source.parent, source.name))
    move_over(source, folder)
    return names


def _survey(folder: Path, secrets: list[bytes]) -> tuple[list[str], list[tuple[str, str]]]:
    """The names to upload, and the others with the reason why not."""
    names, skipped = _list(folder)
    leaking = {
        name for name in names if holds(name.encode(), secrets) or _holds_secret(folder / name, secrets)
    }
    skipped += [(name, "it holds a secret that the node knows") for name in leaking]
    return sorted(names - leaking), sorted(skipped)


def _list(folder: Path) -> tuple[set[str], list[tuple[str, str]]]:
    sizes: dict[str, int] = {}
    skipped: list[tuple[str, str]] = []
    waiting, seen = [""] if folder.is_dir() and not folder.is_symlink() else [], 0
    while waiting:
        prefix = waiting.pop()
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                name, seen = prefix + entry.name, seen + 1
                if not name.isprintable() or "\\" in name or len(name.encode()) > MAX_NAME_LENGTH:
                    skipped.append((name, "its name is too long, or is not plain text"))
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{name}/")
                elif entry.is_file(follow_symlinks=False):
                    sizes[name] = entry.stat(follow_symlinks=False).st_size
                else:
                    skipped.append((name, "it is a link or a special file"))
                if len(sizes) > MAX_RUN_ARTIFACTS or seen > _MAX_ENTRIES:
                    raise over_limit(f"The task left over {MAX_RUN_ARTIFACTS:,} artifacts: archive them")
    if max(sizes.values(), default=0) > MAX_ARTIFACT_BYTES or sum(sizes.values()) > MAX_RUN_ARTIFACT_BYTES:
        raise over_limit(
            f"Artifacts may take {MAX_ARTIFACT_BYTES // MIB} MiB each and "
            f"{MAX_RUN_ARTIFACT_BYTES // MIB} MiB in all: leave smaller files"
        )
    return set(sizes), skipped


def _holds_secret(path: Path, secrets: list[bytes]) -> bool:
    overlap, before = max(map(len, secrets), default=1), b""
    with path.open("rb") as file:
        while data := file.read(CHUNK_BYTES):
            if holds(before + data, secrets):
                return True
            before = data[-overlap:]
    return False
