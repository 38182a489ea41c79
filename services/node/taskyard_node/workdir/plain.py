"""The workdir of a task with no repository."""

import os
import shutil
import stat
import tarfile
from itertools import filterfalse
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from taskyard.redaction import stored_forms
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_CHECKPOINT
from taskyard.v1.task_pb2 import FAILURE_CODE_SETUP_FAILED, Checkpoint, Result
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.storage.folders import in_thread, remove_tree
from taskyard_node.workdir.base import Workdir
from taskyard_node.workdir.failures import failing_as
from taskyard_node.workdir.files import Secrets, copy_out, holds, secret_found
from taskyard_node.workdir.omissions import Omissions


class _Entry(NamedTuple):
    mode: int
    size: int
    modified: float
    changed: int


Listing = dict[str, _Entry]
_EARLIER = "earlier.tar.gz"


class PlainWorkdir(Workdir):
    def __init__(self, folder: Path, artifacts: Artifacts, secrets: Secrets, name: str = "work") -> None:
        super().__init__(folder / name)
        self._folder = folder
        self._artifacts = artifacts
        self._secrets = secrets
        self._saved: tuple[Listing, str] = ({}, "")
        self._found: Listing = {}
        self._earlier = ""  # The archive that the run began with.

    async def prepare(self, checkpoint: Checkpoint) -> None:
        self.path.mkdir(exist_ok=True)
        if checkpoint.bundle_artifact_id and not checkpoint.commit_sha:
            archive = self._folder / "checkpoint.tar.gz"
            await self._artifacts.download(checkpoint.bundle_artifact_id, archive)
            await in_thread(_extract, archive, self.path)
            archive.unlink()
            self._found = await in_thread(_list, self.path)
            self._earlier = checkpoint.bundle_artifact_id

    async def commit(self, prompt: str, answer: str = "") -> str:
        return ""

    async def has_changed(self) -> bool:
        with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot read the workdir"):
            return await in_thread(_list, self.path) != self._found

    async def publish(self) -> Result:
        return Result()

    async def snapshot(self) -> Checkpoint:
        with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot save the workdir"):
            listing = await in_thread(_list, self.path)
            if listing != self._saved[0]:
                self.unsaved = ""
                self._saved = (listing, await self._upload(listing) if listing else "")
        return Checkpoint(bundle_artifact_id=self._saved[1])

    async def _upload(self, listing: Listing) -> str:
        omit, secrets = Omissions(self.path), stored_forms(self._secrets())
        while True:
            scratch = Path(mkdtemp(dir=self._folder))
            try:
                kept = await in_thread(
                    lambda: {path: listing[path] for path in filterfalse(omit.skips, listing)}
                )
                if omit.paths and (earlier := self._saved[1] or self._earlier):
                    await self._artifacts.download(earlier, scratch / _EARLIER)
                archive = await in_thread(_archive, self.path, kept, scratch, secrets, omit.paths)
                self.unsaved = omit.describe(secrets)
                return await self._artifacts.upload(archive, archive.name, ARTIFACT_KIND_CHECKPOINT)
            except AttemptFailed as failed:
                if not omit.widen(failed):
                    raise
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
            entry = _Entry(status.st_mode, status.st_size, status.st_mtime, status.st_ctime_ns)
            listing[str(Path(folder, name).relative_to(root))] = entry
    return listing


def _archive(root: Path, listing: Listing, scratch: Path, secrets: list[bytes], omitted: set[str]) -> Path:
    """The omitted files stay as they are in the earlier archive, if the scratch folder has one."""
    copied = copy_out(root, listing, scratch / "files", secrets)
    # One that has become a file or a link meanwhile is no longer missing.
    folders = [path for path in copied.missing if stat.S_ISDIR(listing[path].mode)]
    if leaks := [*copied.with_secrets, *(path for path in folders if holds(os.fsencode(path), secrets))]:
        raise secret_found(leaks, secrets)

    def as_listed(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode, member.mtime = stat.S_IMODE(listing[member.name].mode), listing[member.name].modified
        return member

    with tarfile.open(scratch / "checkpoint.tar.gz", "w:gz", compresslevel=1) as archive:
        for path in folders:
            archive.add(scratch, path, recursive=False, filter=as_listed)
        for path in copied.paths:
            archive.add(scratch / "files" / path, path, recursive=False, filter=as_listed)
        if (scratch / _EARLIER).exists():
            with tarfile.open(scratch / _EARLIER) as earlier:
                for member in earlier:
                    if member.name in omitted and member.isreg():
                        archive.addfile(member, earlier.extractfile(member))
    return scratch / "checkpoint.tar.gz"


def _extract(archive_path: Path, root: Path) -> None:
    # Not tarfile's "data" filter: that refuses links to absolute paths, which every virtualenv has.
    with tarfile.open(archive_path) as archive:
        for member in archive:
            target = root / member.name
            if not (target.is_relative_to(root) and os.path.realpath(target) == str(target)):
                raise AttemptFailed(FAILURE_CODE_SETUP_FAILED, "The checkpoint has a path outside its folder")
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                target.mkdir(exist_ok=True)
                target.chmod(member.mode & 0o755 | 0o700)
            elif member.issym():
                target.symlink_to(member.linkname)
            elif member.isreg() and (content := archive.extractfile(member)):
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(member.mode & 0o755 | 0o400)
                os.utime(target, (member.mtime, member.mtime))
