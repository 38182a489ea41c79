"""The commits that an attempt starts from: fetched, unpacked from bundles, and merged."""

import os
import re
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard._git.bundles import copy_shallow_marks, read_header, unpack_bundle
from taskyard._git.command import is_sha, write_ref
from taskyard._support.limits import MIB
from taskyard.errors import quoted
from taskyard.v1.node_service_pb2 import Assignment, Dependency
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, Checkpoint, Result, TaskSpec
from taskyard_common.candidates import BEST_OF_LABEL
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.workdir.checkouts.working_tree import WorkingTree
from taskyard_node.workdir.clones.refs import joins_own_ref
from taskyard_node.workdir.commits.loose_ends import LOOSE_ENDS_REF
from taskyard_node.workdir.objects import read_commit

MAX_REPEATED_SOURCE_BYTES = 8 * MIB
_MERGED = "Merge the work of earlier tasks"
_CONFLICTED = f"{_MERGED}, with conflicts"
_BASES = "Merge what a task built on"
_LABEL = "taskyard-merge/"
#: With a task's id, the ref in its bundle for the last commit that it made itself.
COMMITTED_REF = "refs/taskyard/committed/"
_SCHEDULE_LABEL = "taskyard/schedule"
# Holds the conflicts that leave no markers of their own, such as an edit to a file that was deleted.
CONFLICTS_FILE = "TASKYARD_CONFLICTS"


@dataclass
class Start:
    base: str
    #: Earlier work of this task: all of it, and as much as it had committed.
    work: str = ""
    committed: str = ""
    #: If the base has conflict markers, the commits that it merges. The result replaces it in the history.
    conflicted_parents: list[str] = field(default_factory=list)
    #: For a landing, the tip of the branch that the work is to land on.
    target: str = ""
    #: Where the whole line of work began.
    began: str = ""
    #: The commit with the checkpoint's loose ends.
    loose_ends: str = ""

    @property
    def head(self) -> str:
        return self.committed or self.base


def trailer(task_id: str) -> str:
    return f"Taskyard-Task: {task_id}"


class History:
    def __init__(self, tree: WorkingTree, assignment: Assignment, artifacts: Artifacts) -> None:
        self._tree = tree
        self._git = tree.git
        self._assignment = assignment
        self._spec = assignment.spec
        self._artifacts = artifacts
        self._source_size: int | None = None
        #: Commits that came from the repository itself.
        self.upstream: set[str] = set()
        self.notes: list[str] = []
        #: A landing's branch, or the one that was checked out at submission if another is by now.
        self.branch = ""
        self._own = ""
        self._bundled_refs: dict[str, str] = {}

    def known(self, *, to_this_task: bool = False) -> set[str]:
        """The commits that a bundle may leave out.

        A result repeats the submitter's unpushed commits, so that a task with another source can build on it.
        """
        if self._source_size is not None and (to_this_task or self._source_size > MAX_REPEATED_SOURCE_BYTES):
            return self.upstream | {self._spec.ref}
        return self.upstream

    async def start(self, onto: str) -> Start:
        if onto:
            tip = await self._from_repository(f"refs/heads/{onto}")
            self.branch = onto
            await self._commits_of(self._parents())
            return Start(tip, target=tip, began=tip)
        if (checkpoint := self._assignment.checkpoint).commit_sha:
            await self._obtain(checkpoint.commit_sha, checkpoint.bundle_artifact_id)
            start = await self._resume(checkpoint)
            start.began = await self._began(checkpoint.start_sha, start.base)
            start.loose_ends = self._bundled_refs.get(LOOSE_ENDS_REF, "")
            if self._spec.follows and not self._spec.HasField("step") and not start.work:
                return await self._join_own_ref(start)
            return start
        parents = self._parents()
        if parents and not self._spec.ref:
            start = await self._merge(await self._commits_of(parents))
            return replace(start, began=await self._common_beginning(parents))
        own = await self._own_commit()
        # Parents whose work the task's ref already has, or that did none, do not override that ref.
        parents = [each for each in parents if _did_work(each.result)]
        commits = await self._commits_of(parents)
        if all([await self._git.is_ancestor(commit, own) for commit in commits.values()]):
            return Start(own, began=await self._common_beginning(parents) if parents else own)
        # A branch that moves on would otherwise be merged into each task of a chain.
        if is_sha(self._spec.ref) and not self._spec.HasField("step"):
            if own == self._spec.git.uncommitted_sha:
                commits["edits"] = own
            elif not self._spec.HasField("rebase") and await self._merges_cleanly(own, commits.values()):
                commits = {"ref": own} | commits  # First, so that the branch keeps its first-parent line.
        start = replace(await self._merge(commits), began=await self._common_beginning(parents))
        if not await self._git.is_ancestor(own, start.base):
            self.notes.append(
                f"Started from the dependencies' work, which lacks the task's own ref {own[:12]}"
            )
        return start

    async def unpack_source(self) -> None:
        if self._spec.source.bundle_artifact_id:
            await self._own_commit()

    async def newest_on_branch(self, began: str, commit: str, tips: Collection[str]) -> str:
        """`began`, or the newer commit of the base branch that `commit` has merged or been rebased onto."""
        if commit == began or not set(tips) - {began}:
            return began
        for shared in (await self._git.text("merge-base", "--all", commit, *tips, ok=(0, 1))).split():
            if shared == began or await self._git.is_ancestor(shared, began):
                continue
            if await self._git.is_ancestor(began, shared) or not await self._git.is_ancestor(began, commit):
                return shared
        return began

    async def combined(self, commits: list[str]) -> str:
        """A commit with the work of all these, to measure a change from. It may have conflict markers."""
        start = await self._merge(
            {f"side{number}": each for number, each in enumerate(commits)}, _BASES, _BASES
        )
        return start.base

    async def conflicts_in(self, tree: str) -> list[str]:
        markers = f"^(<{{7,}}|>{{7,}}) {_LABEL}"
        found = await self._git.fields("grep", "-z", "-l", "-E", markers, tree, "--", ok=(0, 1))
        return [path.partition(":")[2] for path in found]

    async def _common_beginning(self, parents: list[Dependency]) -> str:
        results = [each.result for each in parents]
        starts = [await self._began(each.line.start_sha, each.commit_sha) for each in results]
        if len(set(starts)) == 1:
            return starts[0]
        return await self._git.text("merge-base", "--octopus", *set(starts), ok=(0, 1)) or starts[0]

    async def _began(self, recorded: str, commit: str) -> str:
        """Work from a node that records no beginning has only commits that the node made itself."""
        if recorded:
            return await self._at_hand(recorded)
        while commit != self._spec.ref and commit not in self.upstream:
            header, _, message = (await self._git.text("cat-file", "commit", commit)).partition("\n\n")
            parent = re.search(r"^parent (\w+)$", header, re.MULTILINE)
            is_nodes = trailer("") in message or message.startswith(_MERGED)
            if not (is_nodes and parent and await self._git.resolve(parent[1])):
                break
            commit = parent[1]
        return commit

    def _parents(self) -> list[Dependency]:
        return [each for each in self._assignment.dependencies if _same_repository(each, self._spec)]

    async def _own_commit(self) -> str:
        if self._own:
            return self._own
        if bundle_id := self._spec.source.bundle_artifact_id:
            self._source_size = await self._unpack(bundle_id, self._from_repository)
            self._own = await self._present(self._spec.ref)
        else:
            self._own = await self._as_submitted(self._spec.ref or "HEAD")
        return self._own

    async def _as_submitted(self, ref: str) -> str:
        """Only a node can read a local path, so it goes back through the reflog. Not for a schedule."""
        local, spec = self._tree.clone.local, self._spec
        if not (local and spec.git.HasField("as_of")) or _SCHEDULE_LABEL in spec.labels:
            return await self._from_repository(ref)
        now = await self._tree.clone.commit_of(ref)
        then, self.branch = local.as_of(ref, spec.git.as_of.ToNanoseconds())
        if then and then != now:
            self.notes.append(
                f"Started from {then[:12]}, which {quoted(ref)} named when the task was submitted"
            )
        return await self._from_repository(then or now)

    async def _from_repository(self, ref: str) -> str:
        commit = await self._tree.clone.commit_of(ref)
        copy_shallow_marks(self._tree.clone.path, self._tree.git_folder)
        self.upstream.add(commit)
        return commit

    async def _from_repository_or_source(self, commit: str) -> str:
        if self._spec.source.bundle_artifact_id and await self._contains(await self._own_commit(), commit):
            return commit
        return await self._from_repository(commit)

    async def _obtain(self, commit: str, bundle_id: str) -> str:
        if not bundle_id:
            return await self._from_repository_or_source(require_sha(commit))
        await self._unpack(bundle_id, self._from_repository_or_source)
        return await self._at_hand(commit)

    async def _at_hand(self, commit: str) -> str:
        """A bundle leaves out what the repository has."""
        if require_sha(commit) in self.upstream or await self._git.resolve(commit):
            return commit
        return await self._from_repository_or_source(commit)

    async def _unpack(self, bundle_id: str, get_prerequisite: Callable[[str], Awaitable[str]]) -> int:
        """Returns the bundle's size."""
        with TemporaryDirectory(dir=self._tree.git_folder) as scratch:
            bundle = Path(scratch, "incoming.bundle")
            await self._artifacts.download(bundle_id, bundle)
            header = read_header(bundle)
            self._bundled_refs |= header.refs
            for commit in header.prerequisites:
                await get_prerequisite(commit)
            await unpack_bundle(self._git, self._tree.git_folder, bundle)
            return bundle.stat().st_size

    async def _present(self, commit: str) -> str:
        if not await self._git.resolve(require_sha(commit)):
            message = f"The bundle does not hold the commit {commit}: submit the task again"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        return commit

    async def _commits_of(self, parents: list[Dependency]) -> dict[str, str]:
        return {
            each.task_id: await self._obtain(each.result.commit_sha, each.result.bundle_artifact_id)
            for each in parents
        }

    async def _join_own_ref(self, start: Start) -> Start:
        """A follow-up starts from its own ref too, where that has commits of its own."""
        own, spec = await self._own_commit(), self._spec
        shared = await self._git.text("merge-base", start.base, own, ok=(0, 1))
        # Paths and URLs cannot tell: one repository has many.
        if not shared and not (self._tree.git_folder / "shallow").exists():
            message = f"Task {spec.follows[:8]} worked in another repository: give that one with --repo"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        if shared in ("", own):
            return start
        # An amendment only repeats the ref of its task. That counts if it has since gained the task's work.
        if not joins_own_ref(spec) and (is_sha(spec.ref) or await self._git.is_ancestor(shared, start.began)):
            return start
        joined = await self._merge({spec.follows: start.base, "ref": own})
        return replace(joined, began=start.began, loose_ends=start.loose_ends)

    async def _resume(self, checkpoint: Checkpoint) -> Start:
        commit, task_id = checkpoint.commit_sha, self._assignment.task_id
        tip = await read_commit(self._git, commit)
        committed = {name: sha for name, sha in self._bundled_refs.items() if name.startswith(COMMITTED_REF)}
        # Another task's commit, as a follow-up gets, is the base: the diff shows only this task's change.
        own = trailer(task_id).encode() in tip.message or COMMITTED_REF + task_id in committed
        # But a subtask's next round goes on with the work of the last, so its reviewer sees the whole.
        own |= self._spec.HasField("step") and bool(self._spec.follows)
        # So does a candidate that has taken another's place, so that candidates compare as wholes.
        own |= BEST_OF_LABEL in self._spec.labels and not self._spec.follows
        # A task that only reset to an older commit has left no mark of its own.
        went_back = (
            not (own or self._spec.follows)
            and checkpoint.base_sha not in ("", commit)
            and await self._git.is_ancestor(commit, await self._at_hand(checkpoint.base_sha))
        )
        start = Start(await self._at_hand(checkpoint.base_sha), commit) if own or went_back else Start(commit)
        base = tip if start.base == commit else await read_commit(self._git, start.base)
        if base.message == _CONFLICTED.encode():
            start.conflicted_parents = list(base.parents)
        if went_back:
            start.committed = commit
        elif own and commit != start.base and list(tip.parents) != start.conflicted_parents:
            # The node's own commit comes back as uncommitted edits, unless it is a merge.
            start.committed = next(
                iter(committed.values()), tip.parents[0] if len(tip.parents) == 1 else commit
            )
        elif own and committed:
            start.committed = next(iter(committed.values()))
        return start

    async def _merges_cleanly(self, own: str, others: Collection[str]) -> bool:
        """Work that has landed under other ids conflicts with its own resolution, or with later edits."""
        merge = ("merge-tree", "--write-tree", "--name-only", "-z", own)
        return all([len(await self._git.fields(*merge, each, ok=(0, 1, 128))) == 1 for each in others])

    async def _contains(self, commit: str, other: str) -> bool:
        return bool(await self._git.resolve(other)) and await self._git.is_ancestor(other, commit)

    async def _merge(
        self, commits: dict[str, str], subject: str = _MERGED, if_conflicted: str = _CONFLICTED
    ) -> Start:
        names = {commit: re.sub(r"\W", "", name)[:8] for name, commit in commits.items()}
        if len(names) > 1:
            needed = (await self._git.text("merge-base", "--independent", *names)).split()
            names = {commit: name for commit, name in names.items() if commit in needed}
        merged, *others = names
        if not others:
            return Start(merged)
        parents, label, unmarked, conflicted = [merged], names[merged], [], False
        for other in others:
            # Git labels the conflict markers with the names that it is given.
            sides = f"{_LABEL}{label}", f"{_LABEL}{names[other]}" + "_" * (label == names[other])
            for side, commit in zip(sides, (merged, other), strict=True):
                write_ref(self._tree.git_folder, f"refs/heads/{side}", commit)
            tree, *report = await self._git.fields(
                "merge-tree", "--write-tree", "--name-only", "-z", *sides, ok=(0, 1)
            )
            if report:
                conflicted = True
                unmarked += sorted({*report[: report.index("")]} - {*await self.conflicts_in(tree)})
                tree = await self._with_conflicts_file(tree, unmarked) if unmarked else tree
            parents.append(other)
            message = if_conflicted if conflicted else f"{subject}\n"
            merged, label = await self.commit(tree, parents, message), "earlier"
        return Start(merged, conflicted_parents=parents if conflicted else [])

    async def commit(self, tree: str, parents: list[str], message: str) -> str:
        options = (option for parent in parents for option in ("-p", parent))
        return await self._git.text("commit-tree", *options, tree, input=message.encode(errors="replace"))

    async def _with_conflicts_file(self, tree: str, paths: list[str]) -> str:
        text = (
            f"<<<<<<< {_LABEL}unmarked\n"
            "The merged tasks disagree about these files in a way that markers cannot show:\n"
            "a binary file, a deletion or a rename. Settle each, then delete this file.\n\n"
            + "".join(f"{path}\n" for path in paths)
        )
        blob = await self._git.text("hash-object", "-w", "--stdin", input=os.fsencode(text))
        git = self._git.with_env(GIT_INDEX_FILE=self._tree.git_folder / "merge-index")
        await git.run("read-tree", tree)
        await git.run("update-index", "--add", "--cacheinfo", f"100644,{blob},{CONFLICTS_FILE}")
        return await git.text("write-tree")


def _did_work(result: Result) -> bool:
    """A landing has no bundle, since its commit is in the repository."""
    return bool(result.bundle_artifact_id) or result.commit_sha != result.base_sha


def _same_repository(dependency: Dependency, spec: TaskSpec) -> bool:
    def plain(location: str) -> str:
        return location.rstrip("/").removesuffix(".git")

    own = {plain(location) for location in (spec.repo, spec.source.origin) if location}
    return bool(dependency.result.commit_sha) and plain(dependency.repo) in own


def require_sha(commit: str) -> str:
    if not is_sha(commit):
        raise AttemptFailed(FAILURE_CODE_INVALID_TASK, f"Expected a full commit id, not {quoted(commit)}")
    return commit
