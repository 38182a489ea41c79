"""The commits that an attempt starts from: fetched, unpacked from bundles, and merged."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard.bundles import copy_shallow_marks, read_header, unpack_bundle
from taskyard.errors import quoted
from taskyard.git import is_sha, write_ref
from taskyard.limits import MIB
from taskyard.v1.node_service_pb2 import Assignment, Dependency
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, Result, TaskSpec
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.workdir.tree import Tree

MAX_REPEATED_SOURCE_BYTES = 8 * MIB
_MERGED = "Merge the work of earlier tasks"
_CONFLICTED = f"{_MERGED}, with conflicts"
_LABEL = "taskyard-merge/"
# Holds the conflicts that leave no markers of their own, such as an edit to a file that was deleted.
CONFLICTS_FILE = "TASKYARD_CONFLICTS"


@dataclass
class Start:
    base: str
    #: Earlier work of this task, on top of the base.
    work: str = ""
    #: If the base has conflict markers, the commits that it merges. The result replaces it in the history.
    conflicted_parents: list[str] = field(default_factory=list)
    #: For a delivery, the tip of the branch that the base is to replace.
    target: str = ""
    #: Where the whole line of work began.
    began: str = ""


def trailer(task_id: str) -> str:
    return f"Taskyard-Task: {task_id}"


class History:
    def __init__(self, tree: Tree, assignment: Assignment, artifacts: Artifacts) -> None:
        self._tree = tree
        self._git = tree.git
        self._assignment = assignment
        self._spec = assignment.spec
        self._artifacts = artifacts
        self._source_size: int | None = None
        #: Commits that came from the repository itself.
        self.upstream: set[str] = set()
        self.notes: list[str] = []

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
            commits = await self._commits_of(self._parents())
            subject = f"Merge {', '.join(f'task {id[:8]}' for id in commits)} into {onto}"
            return replace(await self._merge({"target": tip, **commits}, subject), target=tip, began=tip)
        if (checkpoint := self._assignment.checkpoint).commit_sha:
            await self._obtain(checkpoint.commit_sha, checkpoint.bundle_artifact_id)
            if self._spec.follows and not self._spec.HasField("step"):
                await self._require_same_history(checkpoint.commit_sha)
            start = await self._resume(checkpoint.commit_sha, checkpoint.base_sha)
            return replace(start, began=await self._began(checkpoint.start_sha, start.base))
        parents = self._parents()
        if parents and not self._spec.ref:
            start = await self._merge(await self._commits_of(parents))
            return replace(start, began=await self._common_beginning(parents))
        own = await self._own_commit()
        # Parents whose work the task's ref already has, or that did none, do not override that ref.
        parents = [each for each in parents if _did_work(each.result)]
        commits = await self._commits_of(parents)
        if all([await self._git.is_ancestor(commit, own) for commit in commits.values()]):
            return Start(own, began=own)
        start = replace(await self._merge(commits), began=await self._common_beginning(parents))
        if not await self._git.is_ancestor(own, start.base):
            self.notes.append(
                f"Started from the dependencies' work, which lacks the task's own ref {own[:12]}"
            )
        return start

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
            return await self._git.resolve(require_sha(recorded)) or await self._obtain(recorded, "")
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
        if not (bundle_id := self._spec.source.bundle_artifact_id):
            return await self._from_repository(self._spec.ref or "HEAD")
        if self._source_size is None:
            self._source_size = await self._unpack(bundle_id, self._from_repository)
        return await self._present(self._spec.ref)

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
        return await self._present(commit)

    async def _unpack(self, bundle_id: str, get_prerequisite: Callable[[str], Awaitable[str]]) -> int:
        """Returns the bundle's size."""
        with TemporaryDirectory(dir=self._tree.git_folder) as scratch:
            bundle = Path(scratch, "incoming.bundle")
            await self._artifacts.download(bundle_id, bundle)
            for commit in read_header(bundle).prerequisites:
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

    async def _require_same_history(self, commit: str) -> None:
        """Paths and URLs cannot tell: one repository has many."""
        shared = await self._git.text("merge-base", commit, await self._own_commit(), ok=(0, 1))
        if not shared and not (self._tree.git_folder / "shallow").exists():
            message = f"Task {self._spec.follows[:8]} worked in another repository: give that one with --repo"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)

    async def _resume(self, commit: str, base: str) -> Start:
        # Another task's commit, as a follow-up gets, is the base: the diff shows only this task's change.
        own = trailer(self._assignment.task_id) in await self._git.text("cat-file", "commit", commit)
        # But a subtask's next round replaces the commit of the last, so its reviewer sees the whole.
        own |= self._spec.HasField("step") and bool(self._spec.follows)
        start = Start(require_sha(base), commit) if own else Start(commit)
        header, _, message = (await self._git.text("cat-file", "commit", start.base)).partition("\n\n")
        if message == _CONFLICTED:
            start.conflicted_parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
        return start

    async def _contains(self, commit: str, other: str) -> bool:
        return bool(await self._git.resolve(other)) and await self._git.is_ancestor(other, commit)

    async def _merge(self, commits: dict[str, str], subject: str = _MERGED) -> Start:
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
            message = _CONFLICTED if conflicted else f"{subject}\n"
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
    """A delivery has no bundle, since its commit is in the repository."""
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
