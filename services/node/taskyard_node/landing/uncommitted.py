"""Landing work that began on its submitter's uncommitted edits.

The work's history has a commit with those edits. By the time that it lands, the submitter may have
committed them, or may still have them in the working tree.
"""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard._git.command import Git, GitError, nul_separated
from taskyard._git.uncommitted import TRAILER
from taskyard_node.landing.commits import Commit, read_commits
from taskyard_node.landing.merging import merge_trees

_MOST_TRIED = 100


async def edits_in(git: Git, work: str, tip: str) -> Commit | None:
    """The newest commit of edits that the work has and the branch lacks."""
    found = await read_commits(git, "--max-count=1", "--fixed-strings", f"--grep={TRAILER}", work, f"^{tip}")
    return found[0] if found and len(found[0].parents) == 1 else None


async def committed_as(git: Git, edits: Commit, tip: str) -> str:
    """The first of the branch's commits that has all of these edits, or ""."""
    if not await git.is_ancestor(edits.parents[0], tip):
        return ""
    for commit in (await read_commits(git, "--first-parent", tip, f"^{edits.sha}"))[:_MOST_TRIED]:
        if await merge_trees(git, commit.sha, edits.sha, "--allow-unrelated-histories") == (commit.tree, []):
            return commit.sha
    return ""


async def with_edits(git: Git, tip: str, commit: str) -> str:
    """The tree of the branch with the edits that this commit brings, or "" if it brings none."""
    if not (edits := await edits_in(git, commit, tip)):
        return ""
    tree, conflicts = await merge_trees(git, tip, edits.sha)
    return "" if conflicts else tree


@dataclass(frozen=True)
class EditedCheckout:
    """A checkout that may still have the edits. It moves as if they had been committed there."""

    folder: Path
    #: The node's objects, which the checkout lacks until the push.
    objects: Path
    #: The branch's files with the edits.
    before: str
    after: str

    async def obstacle(self) -> str:
        try:
            async with self._as_if_committed() as git:
                await git.run("read-tree", "--dry-run", "-m", "-u", self.before, self.after)
        except GitError as error:
            return f"where a file that the work changes has been edited since it was submitted ({error})"
        return ""

    async def move(self, old_tip: str) -> None:
        """Once the branch has moved. Edits to other files stay as they are."""
        async with self._as_if_committed() as git:
            await git.run("read-tree", "-m", "-u", self.before, self.after)
        git = self._git.with_env(GIT_LITERAL_PATHSPECS="1")
        paths: set[str] = set()
        for tree in (old_tip, self.before):
            paths.update(await git.fields("diff-tree", "-r", "-z", "--name-only", tree, self.after))
        if paths:
            options = ("--quiet", "--pathspec-from-file=-", "--pathspec-file-nul")
            await git.run("reset", *options, self.after, input=nul_separated(paths))

    @property
    def _git(self) -> Git:
        return Git.as_user(self.folder).with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=self.objects)

    @asynccontextmanager
    async def _as_if_committed(self) -> AsyncIterator[Git]:
        own = await self._git.text("rev-parse", "--path-format=absolute", "--git-path", "index")
        with TemporaryDirectory(prefix="taskyard-") as scratch:
            index = shutil.copy2(own, Path(scratch, "index"))
            git = self._git.with_env(GIT_INDEX_FILE=index).with_config([("core.splitIndex", "false")])
            await git.run("read-tree", "--reset", self.before)
            await git.run("update-index", "-q", "--refresh", ok=(0, 1))
            yield git
