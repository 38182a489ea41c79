"""The workdir of a task with a repository."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from tempfile import mkdtemp

from taskyard._git.bundles import WORK_REF, new_lfs_objects, write_bundle
from taskyard._git.command import Git, GitError, nul_separated
from taskyard._git.context import read_settings
from taskyard._support.limits import MAX_ARTIFACT_BYTES, MIB
from taskyard.redaction import stored_forms
from taskyard.v1.artifact_service_pb2 import (
    ARTIFACT_KIND_BUNDLE,
    ARTIFACT_KIND_CHECKPOINT,
    ARTIFACT_KIND_PATCH,
    ArtifactKind,
)
from taskyard.v1.git_pb2 import Commit, GitContext, LineOfWork
from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_LIMIT_EXCEEDED,
    FAILURE_CODE_MERGE_CONFLICT,
    FAILURE_CODE_REPOSITORY_ERROR,
    FAILURE_CODE_SETUP_FAILED,
    STAGE_MERGE,
    STAGE_PLAN,
    Checkpoint,
    Result,
)
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.storage.folders import in_thread
from taskyard_node.workdir.base import Workdir
from taskyard_node.workdir.checkouts.checkout import Checkout, CloneOf
from taskyard_node.workdir.checkouts.pool import CheckoutFolder, CheckoutPool
from taskyard_node.workdir.clones.clone import Clone
from taskyard_node.workdir.clones.refs import Refs, refs_for
from taskyard_node.workdir.commits.capture import capture
from taskyard_node.workdir.commits.history import COMMITTED_REF, History, Start, require_sha, trailer
from taskyard_node.workdir.commits.loose_ends import LOOSE_ENDS_REF, LooseEnds
from taskyard_node.workdir.commits.messages import describe
from taskyard_node.workdir.commits.recorder import Chain, Draft, Recorder
from taskyard_node.workdir.commits.screening import submodule_edited, submodule_extended
from taskyard_node.workdir.commits.summary import list_commits, summarise
from taskyard_node.workdir.failures import failing_as
from taskyard_node.workdir.files import Secrets, named, redacted
from taskyard_node.workdir.objects import with_files_of
from taskyard_node.workdir.omissions import Omissions


@dataclass(frozen=True)
class Repository:
    """A repository's clone, remote and settings, for one project."""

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


@dataclass(frozen=True)
class _Work:
    draft: Draft
    commit: str
    line_start: str

    @property
    def content(self) -> tuple[str, ...]:
        return _content(self.draft)


class RepositoryWorkdir(Workdir):
    _recorder: Recorder
    _latest: _Work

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
        self._context = _with_author(assignment.spec.git, repository.config)
        self.checkout = Checkout(checkout, folder, repository.clone, repository.config, self._context)
        self._folder = folder
        self._assignment = assignment
        self._artifacts = artifacts
        self._secrets = secrets
        self._tree = self.checkout.tree
        self.git = self._tree.git
        self._history = History(self._tree, assignment, artifacts)
        self.start = Start("")
        #: The commit where the line of work began. No task made it, so its taskyard.toml applies.
        self.began = ""
        #: From taskyard.toml.
        self.squash = False
        self.refs = Refs()
        self._saved: tuple[tuple[str, ...], Checkpoint] = ((), Checkpoint())
        self._descriptions: dict[tuple[str, ...], str] = {}
        self._changes: dict[tuple[str, str], list[str]] = {}
        self._lock = asyncio.Lock()

    async def prepare(self, onto: str) -> None:
        tree, history, assignment, opened_at = self._tree, self._history, self._assignment, time.monotonic()
        start = self.start = await history.start(onto)
        learning = asyncio.create_task(self._learn_context(opened_at))
        try:
            await self.checkout.check_out(start.head, sorted(history.upstream))
            await learning
        finally:
            learning.cancel()
            await asyncio.gather(learning, return_exceptions=True)
        self.began = start.target or await history.newest_on_branch(
            start.began, start.base, self.refs.base_tips()
        )
        trailers = [
            f"Assisted-by: {name}" for name in [assignment.executor or assignment.spec.executor] if name
        ]
        self._recorder = Recorder(
            tree, history, start, self.refs.tips(), [*trailers, trailer(assignment.task_id)]
        )
        self._latest = _Work(
            Draft(tree.base_tree, Chain(tree.base_tree, [start.head])), start.head, self.began
        )
        if tree.wants_lfs and tree.config.lfs and not onto:
            await self._fetch_base_lfs()
        tree.apply_ignore_rules()
        ends = await LooseEnds.read(self.git, start.loose_ends) if start.loose_ends else LooseEnds()
        is_own = ends.task_id == assignment.task_id
        merge = await ends.merge_index(self.git) if is_own and start.head in ends.sides[:1] else None
        if (files := start.work if merge is None else ends.files) not in ("", start.head):
            await tree.apply(files)
        if start.conflicted_parents:
            self.conflicts = await history.conflicts_in(start.work or start.base)
        await self._hand_over(self.checkout)
        resumed = await ends.restore_refs(tree)
        if merge is not None:
            await ends.resume_merge(tree, merge)
            resumed.append(
                "The earlier run stopped in the middle of `git merge`, which this one has to finish"
            )
        elif ends.unfinished:
            resumed.append(ends.undone(start.loose_ends))
        self.resumed = "\n".join(f"{note}." for note in resumed)
        self.notes += [*history.notes, *self.checkout.notes, *resumed]

    async def _learn_context(self, since: float) -> None:
        clone, context, history = self.repository.clone, self._context, self._history
        if clone.local and clone.local.own.is_dir() and not context.from_clone:
            context.MergeFrom(await read_settings(Git.as_user(clone.local.own), clone.local.common))
            context.from_clone = True
        if cause := await clone.refresh(since):
            self.notes.append(f"The tags and branches may be out of date: {cause}")
        self.refs = await refs_for(self._assignment, clone, self.git, history.branch, history.unpack_source)
        self.head_branch = self.refs.head

    async def _fetch_base_lfs(self) -> None:
        """So that the task can merge the base branch. It can do all else without."""
        clone = self.repository.clone
        with suppress(GitError):
            await clone.fetch_lfs(
                sorted(self.refs.base_tips() & {*clone.refs.values()} - self._history.upstream)
            )

    def _merged(self, work: _Work) -> set[str]:
        """The repository's own commits that the work has taken in."""
        return {work.line_start, work.draft.chain.fork} & {*self.repository.clone.refs.values()}

    @asynccontextmanager
    async def fresh_checkout(self, commit: str) -> AsyncIterator[Checkout]:
        """Another folder, with nothing in it that this workdir's task has written but for the commit."""
        repository = self.repository
        async with AsyncExitStack() as stack:
            with failing_as(FAILURE_CODE_SETUP_FAILED, f"Cannot check out {commit[:12]}"):
                folder = await stack.enter_async_context(repository.take_folder())
                scratch = Path(mkdtemp(dir=self._folder))
                checkout = Checkout(
                    folder, scratch, repository.clone, repository.config, self._context, self._tree.git_folder
                )
                checkout.tree.apply_ignore_rules()
                await checkout.check_out(commit, sorted(self._history.upstream | self._merged(self._latest)))
                await self._hand_over(checkout)
            yield checkout

    async def _hand_over(self, checkout: Checkout) -> None:
        origin, began = self._assignment.spec.source.origin, [self.start.began, self.began]
        await checkout.hand_over(origin, self.repository.clone_of, self.refs, list(filter(None, began)))

    async def line_start(self) -> str:
        """What the latest commit's whole line of work is measured from."""
        if self.start.target:
            return self.start.target
        return self.began if self._latest.commit == self.start.base else self._latest.line_start

    async def changed(self, old: str, new: str) -> list[str]:
        """The paths that differ between two commits."""
        if old != new and (old, new) not in self._changes:
            self._changes[old, new] = await self.git.fields("diff-tree", "-r", "-z", "--name-only", old, new)
        return self._changes.get((old, new), [])

    async def commit(self, prompt: str, answer: str = "") -> str:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot commit the workdir"):
                secrets = stored_forms(self._secrets())
                draft = await self._recorder.draft(secrets, squash=self.squash, final=True)
                await self._refuse_conflicts(draft.tree)
                await self._refuse_submodule_edits(secrets)
                texts = (
                    redacted(text.encode(errors="replace"), secrets).decode(errors="replace")
                    for text in (prompt, answer)
                )
                # A later round's answer tells only of its repair, and its commit replaces the earlier one.
                parents = tuple(draft.chain.parents)
                description = self._descriptions.get(parents) or describe(*texts)
                commit = await self._recorder.commit(draft, description)
                if commit not in parents:
                    self._descriptions[parents] = description
                line_start = await self._line_start_of(draft, commit)
                if parents[0] != self.start.base and not await self.git.is_ancestor(line_start, commit):
                    note = f"The work rewrote history: it lacks its starting commit {line_start[:12]}"
                    draft = replace(draft, notes=[*draft.notes, note])
                self.notes[:] = [
                    *(each for each in self.notes if each not in self._latest.draft.notes),
                    *draft.notes,
                ]
                self._latest, self.left_aside = _Work(draft, commit, line_start), list(draft.left_aside)
                return commit

    async def has_changed(self) -> bool:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot read the workdir"):
                draft = await self._recorder.draft(
                    stored_forms(self._secrets()), squash=self.squash, final=False
                )
                found = await self.git.text("rev-parse", f"{self.start.work or self.start.head}^{{tree}}")
                return draft.tree not in (found, self._latest.draft.tree)

    async def publish(self) -> Result:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot pack the commit"):
                work, measured_from = self._latest, await self._measured_from()
                result, line, bundle_id = await asyncio.gather(
                    self._summarise(measured_from, work.commit, "changes.patch"),
                    self._list_commits(work),
                    self._bundle(work, measured_from, self._history.known(), ARTIFACT_KIND_BUNDLE),
                )
                whole = result
                if work.line_start != measured_from:
                    whole = await self._summarise(work.line_start, work.commit, "all-changes.patch")
                line.files_changed.extend(whole.files_changed)
                line.file_count, line.patch_artifact_id = whole.file_count, whole.patch_artifact_id
                result.line.CopyFrom(line)
                result.commit_sha, result.base_sha = work.commit, measured_from
                result.bundle_artifact_id = bundle_id
                self._saved = ((*work.content, ""), self._checkpoint(work, bundle_id))
                return result

    async def snapshot(self) -> Checkpoint:
        async with self._lock:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot save the workdir"):
                omit, secrets = Omissions(self.path), stored_forms(self._secrets())
                while True:
                    try:
                        await self._save(secrets, omit)
                        break
                    except AttemptFailed as failed:
                        if not omit.widen(failed):
                            raise
                self.unsaved = omit.describe(secrets)
                return Checkpoint.FromString(self._saved[1].SerializeToString())

    async def _save(self, secrets: list[bytes], omit: Omissions) -> None:
        draft = await self._recorder.draft(secrets, squash=self.squash, final=False, omit=omit)
        if omit.paths:  # They stay as they were last saved, unless a commit that is kept has come since.
            tree, *parents = self._saved[0][:-1] or (self.start.work or self.start.head, self.start.head)
            if omit.commits or parents == draft.chain.parents:
                draft = replace(draft, tree=await with_files_of(self.git, draft.tree, tree, omit.paths))
        ends = replace(draft.loose_ends, task_id=self._assignment.task_id)
        if (content := (*_content(draft), ends.as_message())) == self._saved[0]:
            return
        work, loose = self._latest, ""
        if _content(draft) != work.content:
            work = _Work(draft, await self._recorder.commit(draft, "Save work in progress"), self.began)
        if ends:
            parents = list(dict.fromkeys([work.commit, *ends.tips]))
            loose = await self._history.commit(ends.files or draft.tree, parents, ends.as_message())
        known = self._history.known(to_this_task=True)
        bundle_id = await self._bundle(work, self.start.base, known, ARTIFACT_KIND_CHECKPOINT, loose)
        self._saved = (content, self._checkpoint(work, bundle_id))

    async def patch_since(self, base: str, most_bytes: int) -> tuple[str, bool]:
        """The start of the patch from a commit to the one that was checked out, and whether that is all."""
        with failing_as(FAILURE_CODE_REPOSITORY_ERROR, "Cannot show the change"):
            patch, commits = self._folder / "review.patch", (require_sha(base), self.start.base)
            options = ("-r", "--find-renames", "--patch-with-stat", f"--output={patch}")
            await self._tree.git.run("diff-tree", *options, *commits)
            with patch.open("rb") as file:
                return file.read(most_bytes).decode(errors="replace"), not file.read(1)

    async def _line_start_of(self, draft: Draft, commit: str) -> str:
        if self.start.target or draft.chain.parents == [self.start.base]:
            return self.began
        return await self._history.newest_on_branch(self.began, commit, self.refs.base_tips())

    async def _measured_from(self) -> str:
        """The task's start, with what it has taken in of the base branch or has been rebased onto."""
        spec, work = self._assignment.spec, self._latest
        # A pipeline's outcome is all of its subtasks' work, and not just what merging them took.
        whole = spec.step.stage == STAGE_MERGE and await self.git.resolve(spec.step.base_sha)
        bases = [whole or self.start.base]
        # A pipeline goes on from its planner's base, and its reviewers must see other branches' work.
        if work.line_start != self.began and spec.step.stage != STAGE_PLAN:
            bases.append(work.line_start)
        if work.draft.chain.fork not in ("", self.start.base, *bases) and not spec.HasField("step"):
            bases.append(work.draft.chain.fork)
        return await self._history.combined(bases)

    async def _refuse_conflicts(self, tree: str) -> None:
        if self.start.conflicted_parents:
            self.conflicts = await self._history.conflicts_in(tree)
        if self.conflicts:
            raise AttemptFailed(
                FAILURE_CODE_MERGE_CONFLICT,
                f"The merged commits conflict in {named(self.conflicts, stored_forms(self._secrets()))}: "
                "have an agent resolve the markers, or run the tasks one after the other",
            )

    async def _refuse_submodule_edits(self, secrets: list[bytes]) -> None:
        """The commit cannot hold them, and the task must not lose them."""
        for submodule in self.checkout.present_submodules():
            path = str(submodule.path.relative_to(self.path))
            tree = (await capture(submodule)).tree
            if tree == submodule.base_tree:
                continue
            if await submodule.differing(tree, "--diff-filter=a"):
                raise submodule_edited(path, secrets)
            if added := await self._own([f"{path}/{each}" for each in await submodule.differing(tree)]):
                raise submodule_extended(path, added, secrets)

    async def _own(self, new_files: list[str]) -> list[str]:
        """Those that would be part of the change, if they were not in a submodule."""
        git = self._tree.git_for(self._tree.index)
        ignored = await git.fields(
            "check-ignore", "--no-index", "-z", "--stdin", input=nul_separated(new_files), ok=(0, 1)
        )
        return await in_thread(
            sorted, filterfalse(self._tree.is_withheld, set(new_files).difference(ignored))
        )

    async def _list_commits(self, work: _Work) -> LineOfWork:
        chain = work.draft.chain
        if chain.parents != [work.line_start] or chain.is_folded or work.commit == work.line_start:
            return await list_commits(self.git, work.line_start, work.commit)
        # The usual line is one commit that the node has just made.
        subject = self._descriptions[work.line_start,].partition("\n")[0]
        commit = Commit(sha=work.commit, subject=subject, author=self._context.author.name)
        return LineOfWork(start_sha=work.line_start, commits=[commit], commit_count=1)

    def _checkpoint(self, work: _Work, bundle_id: str) -> Checkpoint:
        return Checkpoint(
            commit_sha=work.commit,
            base_sha=self.start.base,
            bundle_artifact_id=bundle_id,
            start_sha=self.began,
            branch=self.head_branch,
        )

    async def _summarise(self, base: str, commit: str, name: str) -> Result:
        if commit == base:
            return Result()
        result = await summarise(self.git, base, commit, patch := self._folder / name)
        if patch.stat().st_size:
            result.patch_artifact_id = await self._upload(patch, ARTIFACT_KIND_PATCH)
        return result

    async def _bundle(
        self, work: _Work, base: str, known: set[str], kind: ArtifactKind.ValueType, loose_ends: str = ""
    ) -> str:
        start, chain, commit = self.start, work.draft.chain, work.commit
        if self._tree.wants_lfs:  # Whoever gets the bundle fetches the content of what it leaves out.
            known = known | self._merged(work)
        if commit in known and base in known and not loose_ends:
            return ""
        tree, bundle = self._tree, self._folder / "commits.bundle"
        refs = {WORK_REF: commit} | ({LOOSE_ENDS_REF: loose_ends} if loose_ends else {})
        if chain.parents != [start.base]:  # These may not be in the commit's history.
            refs |= {
                "refs/taskyard/base": base,
                "refs/taskyard/start": start.base,
                "refs/taskyard/began": self.began,
            }
            if len(chain.parents) == 1:
                refs[COMMITTED_REF + self._assignment.task_id] = chain.parents[0]
        lfs = await new_lfs_objects(tree.git, tree.git_folder, loose_ends or commit, known)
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


def _content(draft: Draft) -> tuple[str, ...]:
    return draft.tree, *draft.chain.parents


def _with_author(given: GitContext, config: RepositoryConfig) -> GitContext:
    context = GitContext()
    context.CopyFrom(given)
    if {"author_name", "author_email"} & config.model_fields_set or not (
        given.author.name and given.author.email
    ):
        context.author.name, context.author.email = config.author_name, config.author_email
    return context
