"""The commits that an attempt starts from: fetched, unpacked from bundles, and merged."""

import os
import re
from dataclasses import dataclass, field

from taskyard.bundles import copy_shallow_marks, read_header, unpack_bundle
from taskyard.errors import quoted
from taskyard.git import is_sha, write_ref
from taskyard.v1.node_service_pb2 import Assignment, Dependency
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, TaskSpec
from taskyard_node.contract import AttemptFailed
from taskyard_node.workdir.base import Artifacts
from taskyard_node.workdir.tree import Tree

_CONFLICTED = "Merge the work of earlier tasks, with conflicts"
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


def trailer(task_id: str) -> str:
    return f"Taskyard-Task: {task_id}"


class History:
    def __init__(self, tree: Tree, artifacts: Artifacts) -> None:
        self._tree = tree
        self._git = tree.git
        self._artifacts = artifacts
        #: Commits that the repository itself has. A bundle holds everything after them.
        self.known: set[str] = set()
        self.notes: list[str] = []

    async def start(self, assignment: Assignment, onto: str) -> Start:
        spec, checkpoint = assignment.spec, assignment.checkpoint
        parents = [each for each in assignment.dependencies if _same_repository(each, spec)]
        if onto:
            tip = await self._from_repository(f"refs/heads/{onto}")
            return await self._merge({"target": tip, **await self._commits_of(parents)})
        if checkpoint.commit_sha:
            await self._obtain(checkpoint.commit_sha, checkpoint.bundle_artifact_id, spec)
            return await self._resume(assignment.task_id, checkpoint.commit_sha, checkpoint.base_sha)
        # Parents that changed nothing do not override a ref that the task asked for.
        if parents and (not spec.ref or any(each.result.bundle_artifact_id for each in parents)):
            start = await self._merge(await self._commits_of(parents))
            if is_sha(spec.ref) and not await self._contains(start.base, spec.ref):
                self.notes.append(f"Started from the dependencies' work, which lacks the commit {spec.ref}")
            return start
        if spec.source.bundle_artifact_id:
            return Start(await self._obtain(spec.ref, spec.source.bundle_artifact_id))
        return Start(await self._from_repository(spec.ref or "HEAD"))

    async def conflicts_in(self, tree: str) -> list[str]:
        markers = f"^(<{{7,}}|>{{7,}}) {_LABEL}"
        found = await self._git.fields("grep", "-z", "-l", "-E", markers, tree, "--", ok=(0, 1))
        return [path.partition(":")[2] for path in found]

    async def _from_repository(self, ref: str) -> str:
        commit = await self._tree.clone.commit_of(ref)
        copy_shallow_marks(self._tree.clone.path, self._tree.git_folder)
        self.known.add(commit)
        return commit

    async def _obtain(self, commit: str, bundle_id: str, spec: TaskSpec | None = None) -> str:
        """With a spec, the bundle may build on that task's source bundle."""
        _require_sha(commit)
        if spec and spec.source.bundle_artifact_id:
            await self._obtain(spec.ref, spec.source.bundle_artifact_id)
        if bundle_id:
            bundle = self._tree.git_folder / "incoming.bundle"
            await self._artifacts.download(bundle_id, bundle)
            for needed in read_header(bundle).prerequisites:
                if not (spec and spec.source.bundle_artifact_id and await self._git.resolve(needed)):
                    await self._from_repository(needed)
            await unpack_bundle(self._git, self._tree.git_folder, bundle)
            bundle.unlink()
        if (bundle_id or (spec and spec.source.bundle_artifact_id)) and await self._git.resolve(commit):
            return commit
        return await self._from_repository(commit)

    async def _commits_of(self, parents: list[Dependency]) -> dict[str, str]:
        return {
            each.task_id: await self._obtain(each.result.commit_sha, each.result.bundle_artifact_id)
            for each in parents
        }

    async def _resume(self, task_id: str, commit: str, base: str) -> Start:
        # Another task's commit, as a follow-up gets, is the base: the diff shows only this task's change.
        own = trailer(task_id) in await self._git.text("cat-file", "commit", commit)
        start = Start(_require_sha(base), commit) if own else Start(commit)
        header, _, message = (await self._git.text("cat-file", "commit", start.base)).partition("\n\n")
        if message == _CONFLICTED:
            start.conflicted_parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
        return start

    async def _contains(self, commit: str, other: str) -> bool:
        return bool(await self._git.resolve(other)) and await self._git.is_ancestor(other, commit)

    async def _merge(self, commits: dict[str, str]) -> Start:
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
            message = _CONFLICTED if conflicted else "Merge the work of earlier tasks\n"
            merged, label = await self.commit(tree, parents, message), "earlier"
        return Start(merged, conflicted_parents=parents if conflicted else [])

    async def commit(self, tree: str, parents: list[str], message: str) -> str:
        options = (option for parent in parents for option in ("-p", parent))
        return await self._git.text("commit-tree", *options, tree, input=message.encode(errors="replace"))

    async def _with_conflicts_file(self, tree: str, paths: list[str]) -> str:
        text = (
            f"<<<<<<< {_LABEL}unmarked\nThe merged tasks disagree about these files in a way that markers cannot "
            "show:\na binary file, a deletion or a rename. Settle each, then delete this file.\n\n"
            + "".join(f"{path}\n" for path in paths)
        )
        blob = await self._git.text("hash-object", "-w", "--stdin", input=os.fsencode(text))
        git = self._git.with_env(GIT_INDEX_FILE=self._tree.git_folder / "merge-index")
        await git.run("read-tree", tree)
        await git.run("update-index", "--add", "--cacheinfo", f"100644,{blob},{CONFLICTS_FILE}")
        return await git.text("write-tree")


def _same_repository(dependency: Dependency, spec: TaskSpec) -> bool:
    def plain(location: str) -> str:
        return location.rstrip("/").removesuffix(".git")

    own = {plain(location) for location in (spec.repo, spec.source.origin) if location}
    return bool(dependency.result.commit_sha) and plain(dependency.repo) in own


def _require_sha(commit: str) -> str:
    if not is_sha(commit):
        raise AttemptFailed(FAILURE_CODE_INVALID_TASK, f"Expected a full commit id, not {quoted(commit)}")
    return commit
