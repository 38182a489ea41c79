"""The workdir of a task with no repository."""

import os
import shutil
import tarfile
from pathlib import Path
from tempfile import mkdtemp

from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_CHECKPOINT
from taskyard.v1.task_pb2 import FAILURE_CODE_SETUP_FAILED, Checkpoint, Result
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.folders import in_thread, remove_tree
from taskyard_node.workdir.base import Workdir
from taskyard_node.workdir.failures import failing_as
from taskyard_node.workdir.files import Secrets, copy_out, searchable, secret_found

Listing = dict[str, tuple[int, int]]


class PlainWorkdir(Workdir):
    def __init__(self, folder: Path, artifacts: Artifacts, secrets: Secrets) -> None:
        super().__init__(folder / "work")
        self._folder = folder
        self._artifacts = artifacts
        self._secrets = secrets
        self._saved: tuple[Listing, str] = ({}, "")

    async def prepare(self, checkpoint: Checkpoint) -> None:
        self.path.mkdir()
        if checkpoint.bundle_artifact_id and not checkpoint.commit_sha:
            archive = self._folder / "checkpoint.tar.gz"
            await self._artifacts.download(checkpoint.bundle_artifact_id, archive)
            await in_thread(_extract, archive, self.path)
            archive.unlink()

    async def commit(self, prompt: str, answer: str = "") -> str:
        return ""

    async def publish(self) -> Result:
        return Result()

    async def snapshot(self) -> Checkpoint:
        with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot save the workdir"):
            listing = await in_thread(_list, self.path)
            if listing != self._saved[0]:
                self._saved = (listing, await self._upload(listing) if listing else "")
        return Checkpoint(bundle_artifact_id=self._saved[1])

    async def _upload(self, listing: Listing) -> str:
        scratch = Path(mkdtemp(dir=self._folder))
        try:
            archive = await in_thread(_archive, self.path, listing, scratch, searchable(self._secrets()))
            return await self._artifacts.upload(archive, archive.name, ARTIFACT_KIND_CHECKPOINT)
        finally:
            await in_thread(remove_tree, scratch)


def _list(root: Path) -> Listing:
    listing = {}
    for folder, subfolders, files, descriptor in os.fwalk(root):
        for name in [*subfolders, *files]:
            try:
                status = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            listing[str(Path(folder, name).relative_to(root))] = (status.st_size, status.st_ctime_ns)
    return listing


def _archive(root: Path, listing: Listing, scratch: Path, secrets: list[bytes]) -> Path:
    copied = copy_out(root, listing, scratch / "files", secrets)
    if copied.with_secrets:
        raise secret_found(copied.with_secrets, secrets)
    with tarfile.open(scratch / "checkpoint.tar.gz", "w:gz", compresslevel=1) as archive:
        for path in copied.paths:
            archive.add(scratch / "files" / path, path, recursive=False)
    return scratch / "checkpoint.tar.gz"


def _extract(archive_path: Path, root: Path) -> None:
    # Not tarfile's "data" filter: that refuses links to absolute paths, which every virtualenv has.
    with tarfile.open(archive_path) as archive:
        for member in archive:
            target = root / member.name
            if not (target.is_relative_to(root) and os.path.realpath(target) == str(target)):
                raise AttemptFailed(FAILURE_CODE_SETUP_FAILED, "The checkpoint has a path outside its folder")
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                target.symlink_to(member.linkname)
            elif member.isreg() and (content := archive.extractfile(member)):
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(member.mode & 0o755)
