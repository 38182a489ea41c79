"""The workdir of a task with a repository."""

import asyncio
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from taskyard.bundles import WORK_REF, new_lfs_objects, write_bundle
from taskyard.errors import quoted
from taskyard.git import without_credentials
from taskyard.limits import MAX_ARTIFACT_BYTES, MIB
from taskyard.redaction import REDACTED
from taskyard.v1.artifact_service_pb2 import (
    ARTIFACT_KIND_BUNDLE,
    ARTIFACT_KIND_CHECKPOINT,
    ARTIFACT_KIND_PATCH,
    ArtifactKind,
)
from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_LIMIT_EXCEEDED,
    FAILURE_CODE_MERGE_CONFLICT,
    FAILURE_CODE_REPOSITORY_ERROR,
    FAILURE_CODE_SETUP_FAILED,
    STAGE_MERGE,
    Checkpoint,
    Result,
)
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.workdir.base import Workdir
from taskyard_node.workdir.clone import Clone
from taskyard_node.workdir.config import RepositoryConfig
from taskyard_node.workdir.failures import failing_as
from taskyard_node.workdir.files import Secrets, searchable
from taskyard_node.workdir.history import History, Start, require_sha, trailer
from taskyard_node.workdir.remote import Remote
from taskyard_node.workdir.submodules import submodule_locations
from taskyard_node.workdir.summary import summarise
from taskyard_node.workdir.tree import Tree

MAX_SUBMODULES = 200


class RepositoryWorkdir(Workdir):
    def __init__(
        self,
        folder: Path,
        assignment: Assignment,
        clone: Clone,
        config: RepositoryConfig,
        artifacts: Artifacts,
        secrets: Secrets,
    ) -> None:
        super().__init__(folder / "work")
        self.setup = config.setup
        self._folder = folder
        self._assignment = assignment
        self._artifacts = artifacts
        self._secrets = secrets
        self._tree = Tree(self.path, folder / "git", clone, config)
        self._submodules: list[Tree] = []
        self._history = History(self._tree, assignment, artifacts)
        self.start = Start("")
        self._committed = ("", "")  # The tree and its commit.
        self._saved = ("", Checkpoint())  # The tree and its checkpoint.
        self._lock = asyncio.Lock()

    async def prepare(self, onto: str, clone_of: Callable[[str], Clone | None]) -> None:
        """`clone_of` gives the clone of a submodule's repository, if the node may touch that."""
        tree, history = self._tree, self._history
        start = self.start = await history.start(onto)
        self.notes += history.notes
        await self._check_out(tree, start.base, sorted(history.upstream))
        self._committed = (tree.base_tree, start.base)
        if start.work:
            await tree.apply(start.work)
        if start.conflicted_parents:
            self.conflicts = await history.conflicts_in(start.work or start.base)
        await self._add_submodules(tree, self._assignment.spec.source.origin, clone_of)
        for each in (tree, *self._submodules):
            each.hand_over("taskyard")
            self.readable += each.readable

    async def setup_finished(self) -> None:
        with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot list what the setup command made"):
            await self._tree.ignore_untracked()

    async def commit(self, message: str) -> str:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot commit the workdir"):
                secrets = searchable(self._secrets())
                tree = await self._tree.capture(secrets, record=True)
                await self._refuse_conflicts(tree)
                await self._refuse_submodule_edits()
                for secret in secrets:
                    message = message.replace(os.fsdecode(secret), REDACTED)
                parents = self.start.conflicted_parents or [self.start.base]
                self._committed = (tree, await self._commit(tree, parents, message))
                return self._committed[1]

    async def restore(self, *, keep_new: bool = False) -> None:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot restore the workdir after the checks"):
                await self._tree.restore(keep_new=keep_new)
                for submodule in self._present_submodules():
                    await submodule.restore(keep_new=keep_new)

    async def publish(self) -> Result:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot pack the commit"):
                base, (tree, commit) = self.start.base, self._committed
                result = Result()
                measured_from = await self._measured_from()
                if commit != measured_from:
                    patch = self._folder / "changes.patch"
                    result = await summarise(self._tree.git, measured_from, commit, patch)
                    result.patch_artifact_id = await self._upload(patch, ARTIFACT_KIND_PATCH)
                bundle_id = await self._bundle(commit, self._history.known(), ARTIFACT_KIND_BUNDLE)
                result.commit_sha, result.base_sha = commit, measured_from
                result.bundle_artifact_id = bundle_id
                self._saved = (
                    tree,
                    Checkpoint(commit_sha=commit, base_sha=base, bundle_artifact_id=bundle_id),
                )
                return result

    async def snapshot(self) -> Checkpoint:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot save the workdir"):
                tree = await self._tree.capture(searchable(self._secrets()))
                if tree != self._saved[0]:
                    self._saved = (tree, await self._checkpoint(tree))
                return Checkpoint.FromString(self._saved[1].SerializeToString())

    async def patch_since(self, base: str, most_bytes: int) -> tuple[str, bool]:
        """The start of the patch from a commit to the one that was checked out, and whether that is all."""
        with failing_as(FAILURE_CODE_REPOSITORY_ERROR, "Cannot show the change"):
            patch, commits = self._folder / "review.patch", (require_sha(base), self.start.base)
            options = ("-r", "--find-renames", "--patch-with-stat", f"--output={patch}")
            await self._tree.git.run("diff-tree", *options, *commits)
            with patch.open("rb") as file:
                return file.read(most_bytes).decode(errors="replace"), not file.read(1)

    async def _measured_from(self) -> str:
        """A pipeline's outcome is all of its subtasks' work, and not just what merging them took."""
        step = self._assignment.spec.step
        whole = step.stage == STAGE_MERGE and await self._tree.git.resolve(step.base_sha)
        return whole or self.start.base

    async def check_push(self, branch: str) -> Remote:
        """Raise what a push is known to, before any checks are paid for."""
        if not (remote := self._tree.clone.remote):
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, "This node has no repository to push to")
        with failing_as(FAILURE_CODE_REPOSITORY_ERROR, f"Cannot push to {remote}"):
            await remote.check_push(branch)
        return remote

    async def push(self, branch: str) -> None:
        """Move the branch forward to the latest commit. Raises BranchMoved if that would lose commits."""
        tree, commit, remote = self._tree, self._committed[1], await self.check_push(branch)
        await self._refuse_conflicts(self._committed[0])
        with failing_as(FAILURE_CODE_REPOSITORY_ERROR, f"Cannot push to {remote}"):
            lfs = await new_lfs_objects(tree.git, tree.git_folder, commit, self._history.upstream)
            await remote.push(tree.git_folder, commit, branch, lfs)

    async def _check_out(self, tree: Tree, commit: str, upstream: list[str]) -> None:
        await tree.check_out(commit)
        if tree.wants_lfs and tree.config.lfs:
            if not shutil.which("git-lfs"):
                raise AttemptFailed(
                    FAILURE_CODE_SETUP_FAILED,
                    "The repository uses Git LFS: install git-lfs on the node, "
                    "or set lfs = false in its [repositories] table",
                )
            await tree.clone.fetch_lfs(upstream)
            await tree.replace_lfs_pointers()

    async def _add_submodules(
        self, parent: Tree, origin: str, clone_of: Callable[[str], Clone | None]
    ) -> None:
        if not (parent.gitlinks and self._tree.config.submodules):
            return
        for path, locations in (await submodule_locations(parent, origin)).items():
            if not parent.is_folder(path):
                continue
            if not (clone := next(filter(None, map(clone_of, locations)), None)):
                url = quoted(without_credentials(locations[-1]), 200)
                self.notes.append(f"The submodule {quoted(path)} is empty: {url} is not in the node's repos")
                continue
            if len(self._submodules) == MAX_SUBMODULES:
                raise AttemptFailed(
                    FAILURE_CODE_LIMIT_EXCEEDED,
                    f"The repository has more than {MAX_SUBMODULES} submodules: set submodules = false",
                )
            commit = await clone.commit_of(parent.gitlinks[path])
            git_folder = self._folder / f"git-{len(self._submodules)}"
            tree = Tree(parent.path / path, git_folder, clone, self._tree.config)
            self._submodules.append(tree)
            await self._check_out(tree, commit, [commit])
            await self._add_submodules(tree, locations[-1], clone_of)

    def _present_submodules(self) -> list[Tree]:
        return [
            each for each in self._submodules if self._tree.is_folder(str(each.path.relative_to(self.path)))
        ]

    async def _refuse_conflicts(self, tree: str) -> None:
        if self.start.conflicted_parents:
            self.conflicts = await self._history.conflicts_in(tree)
        if self.conflicts:
            raise AttemptFailed(
                FAILURE_CODE_MERGE_CONFLICT,
                f"The merged commits conflict in {', '.join(map(quoted, self.conflicts[:10]))}: "
                "have an agent resolve the markers, or run the tasks one after the other",
            )

    async def _refuse_submodule_edits(self) -> None:
        """The commit cannot hold them, so the checks must not see them and the task must not lose them."""
        for submodule in self._present_submodules():
            name = quoted(str(submodule.path.relative_to(self.path)))
            tree = await submodule.capture([])
            if tree == submodule.base_tree:
                continue
            if await submodule.differing(tree, "--diff-filter=a"):
                raise AttemptFailed(
                    FAILURE_CODE_INVALID_TASK,
                    f"The task edited the submodule {name}, which a commit of this repository cannot hold: "
                    "submit a task for the submodule's own repository",
                )
            await submodule.restore()
            self.notes.append(f"New files in the submodule {name} were left out")

    async def _commit(self, tree: str, parents: list[str], message: str) -> str:
        if tree == self._tree.base_tree:
            return self.start.base
        message = message.replace("\0", "").strip() or "Apply a task's changes"
        return await self._history.commit(
            tree, parents, f"{message}\n\n{trailer(self._assignment.task_id)}\n"
        )

    async def _checkpoint(self, tree: str) -> Checkpoint:
        base = self.start.base
        if tree == self._committed[0]:
            commit = self._committed[1]
        else:
            commit = await self._commit(tree, [base], "Save work in progress")
        known = self._history.known(to_this_task=True)
        bundle_id = await self._bundle(commit, known, ARTIFACT_KIND_CHECKPOINT)
        return Checkpoint(commit_sha=commit, base_sha=base, bundle_artifact_id=bundle_id)

    async def _bundle(self, commit: str, known: set[str], kind: ArtifactKind.ValueType) -> str:
        if commit in known:
            return ""
        tree, bundle = self._tree, self._folder / "commits.bundle"
        refs = {WORK_REF: commit}
        if self.start.conflicted_parents:
            refs["refs/taskyard/base"] = self.start.base
        lfs = await new_lfs_objects(tree.git, tree.git_folder, commit, known)
        written = await write_bundle(bundle, tree.git_folder, refs, known, lfs)
        return await self._upload(bundle, kind) if written else ""

    async def _upload(self, file: Path, kind: ArtifactKind.ValueType) -> str:
        if file.stat().st_size > MAX_ARTIFACT_BYTES:
            raise AttemptFailed(
                FAILURE_CODE_LIMIT_EXCEEDED,
                f"The change is larger than {MAX_ARTIFACT_BYTES // MIB} MiB: add build output to .gitignore",
            )
        artifact_id = await self._artifacts.upload(file, file.name, kind)
        file.unlink()
        return artifact_id
