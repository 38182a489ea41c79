"""Where the workdir of a landing or a rebase starts."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from shutil import copyfile

from taskyard._git.bundles import WORK_REF, new_lfs_objects, write_bundle
from taskyard.v1.artifact_service_pb2 import ArtifactKind
from taskyard.v1.node_service_pb2 import Assignment, Dependency
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_REPOSITORY_ERROR,
    STAGE_DELIVER,
    Result,
)
from taskyard_common.landing import is_rebase
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.landing.merging import merge_trees
from taskyard_node.landing.replay import Replay
from taskyard_node.workdir import RepositoryWorkdir, Workdir
from taskyard_node.workdir.failures import failing_as

_LOCAL_BUNDLE = "rebased"


async def source_of(attempt: ProcessAttempt) -> Dependency:
    """The work to land or to move. With --resolve, each rebase is one more dependency of the landing."""
    spec = attempt.assignment.spec
    if spec.rebase.HasField("work"):
        saved = spec.rebase.work
        work = Result(commit_sha=saved.commit_sha, base_sha=saved.base_sha)
        work.bundle_artifact_id, work.line.start_sha = saved.bundle_artifact_id, saved.start_sha
        return Dependency(task_id=spec.rebase.task_id, repo=spec.repo, result=work)
    return [each async for page in attempt.dependency_pages() for each in page][-1]


class WorkdirOpener:
    """`start` is the assignment with all of its dependencies' commits. `scratch` is the attempt's folder."""

    def __init__(self, attempt: ProcessAttempt, start: Assignment, scratch: Path) -> None:
        self._attempt, self._start = attempt, start
        self._artifacts = _WithLocalBundle(attempt.artifacts, scratch / "rebased.bundle")

    async def open(self, cleanup: AsyncExitStack) -> Workdir:
        if self._start.spec.step.stage == STAGE_DELIVER:
            return await self._for_landing(cleanup)
        if is_rebase(self._start.spec):
            return await self._for_rebase(cleanup)
        return await cleanup.enter_async_context(self._opening())

    async def open_behind(self, others: Sequence[Dependency], cleanup: AsyncExitStack) -> Workdir:
        """For a landing, with the work of other deliveries at hand too."""
        self._start_from(await source_of(self._attempt))
        self._start.dependencies.extend(others)
        return await cleanup.enter_async_context(self._opening(self._start.spec.step.into))

    def _opening(self, onto: str = "") -> AbstractAsyncContextManager[Workdir]:
        attempt = self._attempt
        workdirs = attempt.resources.workdirs
        return workdirs.open(self._start, self._artifacts, lambda: list(attempt.learn_secrets()), onto=onto)

    def _start_from(self, source: Dependency) -> None:
        del self._start.dependencies[:]
        self._start.dependencies.append(source)

    async def _for_landing(self, cleanup: AsyncExitStack) -> Workdir:
        spec = self._start.spec
        self._start_from(source := await source_of(self._attempt))
        try:
            return await cleanup.enter_async_context(self._opening(spec.step.into))
        except AttemptFailed as failed:
            if not spec.step.create or failed.failure.code != FAILURE_CODE_INVALID_TASK:
                raise
        # There is no such branch, so it starts where the work did.
        if not spec.source.bundle_artifact_id:
            spec.ref = source.result.line.start_sha or source.result.base_sha
        workdir = await cleanup.enter_async_context(self._opening())
        assert isinstance(workdir, RepositoryWorkdir)
        workdir.began = workdir.start.began
        return workdir

    async def _for_rebase(self, cleanup: AsyncExitStack) -> Workdir:
        spec, saved = self._start.spec, self._start.checkpoint
        spec.follows = ""
        # A checkpoint with a commit is the rebase's own. It keeps its tip, wherever the branch is by now.
        spec.ref = saved.start_sha if saved.commit_sha else await self._move_work()
        workdir = await cleanup.enter_async_context(self._opening())
        assert isinstance(workdir, RepositoryWorkdir)
        workdir.began = workdir.start.target = spec.ref
        return workdir

    async def _move_work(self) -> str:
        """Start from the moved work, or else from the two sides of its conflict. Returns the branch's tip."""
        start, spec = self._start, self._start.spec
        self._start_from(await source_of(self._attempt))
        async with self._opening() as workdir:
            assert isinstance(workdir, RepositoryWorkdir)
            with failing_as(FAILURE_CODE_REPOSITORY_ERROR, "Cannot rebase the work"):
                git, folder = workdir.git, workdir.checkout.tree.git_folder
                is_uploaded = spec.source.bundle_artifact_id
                tip = spec.ref if is_uploaded else await workdir.repository.clone.commit_of(spec.ref)
                if sides := await self._sides(workdir, tip):
                    refs = {f"{WORK_REF}-{sha}": sha for sha in sides.values()}
                    lfs = [await new_lfs_objects(git, folder, sha, [tip]) for sha in sides.values()]
                    await write_bundle(self._artifacts.bundle, folder, refs, [tip], set[str]().union(*lfs))
        del start.dependencies[:]
        for name, sha in sides.items():
            result = Result(commit_sha=sha, base_sha=tip, bundle_artifact_id=_LOCAL_BUNDLE)
            result.line.start_sha = tip
            start.dependencies.add(task_id=name, repo=spec.repo, result=result)
        return tip

    async def _sides(self, workdir: RepositoryWorkdir, tip: str) -> dict[str, str]:
        """Commits by the names for their conflict markers. There are none if the branch has it all."""
        git, task_id, source = workdir.git, self._start.task_id, self._start.spec.rebase.task_id
        work = self._start.dependencies[0].result.commit_sha
        if workdir.start.base != work or await git.is_ancestor(work, tip):
            return {}
        replay = await Replay.plan(workdir, tip, workdir.start.began, work)
        moved = replay.work
        if not await replay.is_needless(git):
            branch = await replay.other_side(git, task_id)
            tree, conflicts = await merge_trees(git, branch, replay.work)
            if conflicts:
                return {"branch": branch, source: replay.work}
            moved = await replay.run(workdir, tree, "Keep what the work's merges changed\n")
        return {} if moved == tip else {source: moved}


class _WithLocalBundle:
    """One more artifact, which never leaves the node."""

    def __init__(self, artifacts: Artifacts, bundle: Path) -> None:
        self._artifacts, self.bundle = artifacts, bundle

    async def upload(self, path: Path, name: str, kind: ArtifactKind.ValueType) -> str:
        return await self._artifacts.upload(path, name, kind)

    async def download(self, artifact_id: str, path: Path) -> None:
        if artifact_id == _LOCAL_BUNDLE:
            await asyncio.to_thread(copyfile, self.bundle, path)
        else:
            await self._artifacts.download(artifact_id, path)
