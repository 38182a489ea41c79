"""What a checkpoint holds beside the work: an unfinished operation, stashes and side branches.

They travel as one more commit in its bundle, so that whatever builds on the work gets no conflict markers.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Self

from taskyard._git.command import Git, nul_separated, write_ref
from taskyard_node.workdir.checkouts.working_tree import WorkingTree
from taskyard_node.workdir.clones.refs import HEADS, OWN_BRANCH
from taskyard_node.workdir.files import named
from taskyard_node.workdir.objects import ABSENT, changes, read_commit

LOOSE_ENDS_REF = "refs/taskyard/loose-ends"
_SUBJECT = "Save what a task had under way\n\n"


@dataclass
class LooseEnds:
    task_id: str = ""
    #: What was unfinished, in words, and the tree of the files as they were if that passed the screening.
    unfinished: str = ""
    files: str = ""
    #: For a merge that can go on: HEAD and MERGE_HEAD, its message, and its paths in the index.
    sides: list[str] = field(default_factory=list)
    message: str = ""
    staged: list[str] = field(default_factory=list)
    unmerged: list[str] = field(default_factory=list)
    #: Oldest first.
    stashes: list[str] = field(default_factory=list)
    branches: dict[str, str] = field(default_factory=dict)
    #: The names of the stashes and branches that could not be kept.
    lost: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.unfinished or self.tips or self.lost)

    @property
    def tips(self) -> list[str]:
        return list(dict.fromkeys([*self.sides, *self.stashes, *self.branches.values()]))

    def as_message(self) -> str:
        return _SUBJECT + json.dumps(asdict(self)) if self else ""

    @classmethod
    async def read(cls, git: Git, commit: str) -> Self:
        return cls(**json.loads((await read_commit(git, commit)).message.decode().removeprefix(_SUBJECT)))

    async def merge_index(self, git: Git) -> list[str] | None:
        """Input for `update-index --index-info`. None if the merge cannot be taken up again."""
        if not self.sides:
            return None
        options = ("--write-tree", "--no-messages", "--allow-unrelated-histories", "-z")
        _, *rows = await git.fields("merge-tree", *options, *self.sides, ok=(0, 1))
        unmerged = set(self.unmerged)
        stages = [row for row in rows if row.partition("\t")[2] in unmerged]
        if unmerged - {row.partition("\t")[2] for row in stages}:  # As with another strategy.
            return None
        found = await changes(git, self.sides[:1], self.files)
        entries = {path: found[path].new for path in self.staged if path in found}
        entries |= dict.fromkeys(unmerged, ABSENT)
        return [*(f"{each.mode} {each.sha}\t{path}" for path, each in entries.items()), *stages]

    async def resume_merge(self, tree: WorkingTree, entries: list[str]) -> None:
        """The task has its git folder, but has not run yet."""
        folder = tree.path / ".git"
        git = tree.git_for(folder / "index", filters=True)
        await git.run(
            "update-index", "--add", "--replace", "-z", "--index-info", input=nul_separated(entries)
        )
        await git.run("update-index", "-q", "--unmerged", "--refresh", ok=(0, 1))
        for name, sha in zip(("ORIG_HEAD", "MERGE_HEAD"), self.sides, strict=True):
            write_ref(folder, name, sha)
        (folder / "MERGE_MSG").write_bytes(os.fsencode(f"{self.message}\n"))
        # Without it, `git commit` drops a first parent that the second one holds.
        (folder / "MERGE_MODE").write_text("no-ff")

    async def restore_refs(self, tree: WorkingTree) -> list[str]:
        """Returns notes on what is not as the task left it."""
        notes, git = [], tree.git.with_env(GIT_DIR=tree.path / ".git")
        for sha in self.stashes:
            subject = os.fsdecode((await read_commit(git, sha)).message.partition(b"\n")[0]) or "stash"
            await git.run("update-ref", "--create-reflog", "-m", subject[:200], "refs/stash", sha)
        for name, sha in self.branches.items():
            if name == OWN_BRANCH:
                name = f"{OWN_BRANCH}-{sha[:8]}"
                notes.append(f"HEAD had left the branch {OWN_BRANCH!r}, whose commits are now on {name!r}")
            await git.run("update-ref", HEADS + name, sha, ok=(0, 128))
        if self.lost:
            notes.append(f"The checkpoint could not keep the commits of {named(self.lost, ())}")
        return notes

    def undone(self, commit: str) -> str:
        kept = f"The files as they were are in the commit {commit[:12]}: `git show {commit[:12]}:PATH`"
        return f"The earlier run stopped in the middle of {self.unfinished}, which was undone. " + (
            kept if self.files else "Its conflict resolutions and staged edits are lost"
        )
