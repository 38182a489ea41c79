"""All the commits and files that a branch gains."""

from pathlib import Path

from taskyard._git.bundles import WORK_REF, new_lfs_objects, write_bundle
from taskyard._support.limits import MAX_ARTIFACT_BYTES, MIB
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_BUNDLE, ARTIFACT_KIND_PATCH
from taskyard.v1.task_pb2 import Result
from taskyard_node.contract import Artifacts
from taskyard_node.task_io.results import over_limit
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.commits.summary import list_commits, summarise


class BranchDelta:
    """`result` describes the way from one commit to a later one."""

    def __init__(self, workdir: RepositoryWorkdir, artifacts: Artifacts, scratch: Path) -> None:
        self._workdir, self._git, self._artifacts = workdir, workdir.git, artifacts
        self._patch, self._bundle = scratch / "changes.patch", scratch / "commits.bundle"
        self.result = Result()

    async def measure(self, before: str, after: str) -> None:
        result = self.result = await summarise(self._git, before, after, self._patch)
        result.base_sha, result.commit_sha = before, after
        result.line.CopyFrom(await list_commits(self._git, before, after))
        result.line.files_changed.extend(result.files_changed)
        result.line.file_count = result.file_count

    async def upload_patch(self) -> None:
        if (size := self._patch.stat().st_size) > MAX_ARTIFACT_BYTES:
            self._workdir.notes.append(f"The patch is over {MAX_ARTIFACT_BYTES // MIB} MiB, and was not kept")
        elif size:
            patch_id = await self._artifacts.upload(self._patch, self._patch.name, ARTIFACT_KIND_PATCH)
            self.result.patch_artifact_id = self.result.line.patch_artifact_id = patch_id

    async def upload_bundle(self) -> None:
        """For a commit that has not been pushed."""
        result, folder = self.result, self._workdir.checkout.tree.git_folder
        lfs = await new_lfs_objects(self._git, folder, result.commit_sha, [result.base_sha])
        written = await write_bundle(
            self._bundle, folder, {WORK_REF: result.commit_sha}, [result.base_sha], lfs
        )
        if written and self._bundle.stat().st_size > MAX_ARTIFACT_BYTES:
            raise over_limit(
                f"The commits are larger than {MAX_ARTIFACT_BYTES // MIB} MiB: merge them by hand"
            )
        if written:
            name = self._bundle.name
            result.bundle_artifact_id = await self._artifacts.upload(self._bundle, name, ARTIFACT_KIND_BUNDLE)
