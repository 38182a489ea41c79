"""The workdir of a task with a repository."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from taskyard.bundles import WORK_REF, new_lfs_objects, write_bundle
from taskyard.errors import quoted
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
from taskyard_node.workdir.pool import CheckoutFolder, CheckoutPool
from taskyard_node.workdir.remote import Remote
from taskyard_node.workdir.summary import list_commits, summarise
from taskyard_node.workdir.worktree import CloneOf, Worktree


@dataclass(frozen=True)
class Repository:
    """One project's way to a repository on this node."""

    project: str
    location: str
    clone: Clone
    config: RepositoryConfig
    pool: CheckoutPool
    clone_of: CloneOf
    #: Whether the clone, and so a checkout of it, outlasts the attempt.
    lasting: bool

    def take_folder(self) -> AbstractAsyncContextManager[CheckoutFolder]:
        return self.pool.take(self.project, self.clone.path, lasting=self.lasting)


class RepositoryWorkdir(Workdir):
    def __init__(
        self,
        folder: Path,
        checkout: CheckoutFolder,
        assignment: Assignment,
        repository: Repository,
        artifacts: Artifacts,
        secrets: Secrets,
    ) -> None:
        super().__init__(checkout.work)
        self.repository = repository
        self.worktree = Worktree(checkout, folder, repository.clone, repository.config)
        self._folder = folder
        self._assignment = assignment
        self._artifacts = artifacts
        self._secrets = secrets
        self._tree = self.worktree.tree
        self.git = self._tree.git
        self._history = History(self._tree, assignment, artifacts)
        self.start = Start("")
        #: The commit where the line of work began. No task made it, so its taskyard.toml applies.
        self.began = ""
        #: From taskyard.toml.
        self.squash = False
        self._committed = ("", "")  # The tree and its commit.
        self._saved = ("", Checkpoint())  # The tree and its checkpoint.
        self._changes: dict[tuple[str, str], list[str]] = {}
        self._lock = asyncio.Lock()

    async def prepare(self, onto: str) -> None:
        tree, history = self._tree, self._history
        start = self.start = await history.start(onto)
        self.began = start.began
        await self.worktree.check_out(start.base, sorted(history.upstream))
        self._committed = (tree.base_tree, start.base)
        if start.work:
            await tree.apply(start.work)
        if start.conflicted_parents:
            self.conflicts = await history.conflicts_in(start.work or start.base)
        await self.worktree.hand_over(self._assignment.spec.source.origin, self.repository.clone_of)
        self.notes += [*history.notes, *self.worktree.notes]

    @asynccontextmanager
    async def fresh_checkout(self, commit: str) -> AsyncIterator[Worktree]:
        """Another folder, with nothing in it that this workdir's task has written but for the commit."""
        repository = self.repository
        async with AsyncExitStack() as stack:
            with failing_as(FAILURE_CODE_SETUP_FAILED, f"Cannot check out {commit[:12]}"):
                folder = await stack.enter_async_context(repository.take_folder())
                scratch = Path(mkdtemp(dir=self._folder))
                worktree = Worktree(
                    folder, scratch, repository.clone, repository.config, self._tree.git_folder
                )
                await worktree.check_out(commit, sorted(self._history.upstream))
                await worktree.hand_over(self._assignment.spec.source.origin, repository.clone_of)
            yield worktree

    async def line_start(self) -> str:
        """What the latest commit's whole line of work is measured from."""
        return self.began

    async def changed(self, old: str, new: str) -> list[str]:
        """The paths that differ between two commits."""
        if old != new and (old, new) not in self._changes:
            self._changes[old, new] = await self.git.fields("diff-tree", "-r", "-z", "--name-only", old, new)
        return self._changes.get((old, new), [])

    async def commit(self, prompt: str, answer: str = "") -> str:
        message = prompt.lstrip().partition("\n")[0][:72].rstrip()
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot commit the workdir"):
                secrets = searchable(self._secrets())
                tree = await self._tree.capture(secrets)
                await self._refuse_conflicts(tree)
                await self._refuse_submodule_edits()
                for secret in secrets:
                    message = message.replace(os.fsdecode(secret), REDACTED)
                parents = self.start.conflicted_parents or [self.start.base]
                self._committed = (tree, await self._commit(tree, parents, message))
                return self._committed[1]

    async def publish(self) -> Result:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot pack the commit"):
                base, (tree, commit) = self.start.base, self._committed
                measured_from, line_start = await self._measured_from(), await self.line_start()
                result, line, bundle_id = await asyncio.gather(
                    self._summarise(measured_from, commit, "changes.patch"),
                    list_commits(self.git, line_start, commit),
                    self._bundle(commit, self._history.known(), ARTIFACT_KIND_BUNDLE),
                )
                whole = result
                if line_start != measured_from:
                    whole = await self._summarise(line_start, commit, "all-changes.patch")
                line.files_changed.extend(whole.files_changed)
                line.patch_artifact_id = whole.patch_artifact_id
                result.line.CopyFrom(line)
                result.commit_sha, result.base_sha = commit, measured_from
                result.bundle_artifact_id = bundle_id
                saved = Checkpoint(
                    commit_sha=commit, base_sha=base, bundle_artifact_id=bundle_id, start_sha=line_start
                )
                self._saved = (tree, saved)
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
        """The commit cannot hold them, and the task must not lose them."""
        for submodule in self.worktree.present_submodules():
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
            if (note := f"New files in the submodule {name} were left out") not in self.notes:
                self.notes.append(note)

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
        return Checkpoint(
            commit_sha=commit, base_sha=base, bundle_artifact_id=bundle_id, start_sha=self.began
        )

    async def _summarise(self, base: str, commit: str, name: str) -> Result:
        if commit == base:
            return Result()
        result = await summarise(self.git, base, commit, patch := self._folder / name)
        if patch.stat().st_size:
            result.patch_artifact_id = await self._upload(patch, ARTIFACT_KIND_PATCH)
        return result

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
