"""Moving commits onto another, with no checkout.

The outcome's files come from one merge of the whole work, so an agent settles a conflict once however many
commits touch it. The commits are then replayed, and take those files where they conflict.
"""

from dataclasses import dataclass
from typing import Self

from taskyard._git.command import Git
from taskyard_node.landing.commits import EMPTY_TREE, Commit, make_commit, own_commits, read_commits
from taskyard_node.landing.merging import merge_trees
from taskyard_node.landing.signed_copies import on_landed_copies
from taskyard_node.landing.uncommitted import committed_as, edits_in
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.objects import with_files_of


@dataclass(frozen=True)
class Replay:
    """The equivalent of `git rebase --onto tip start work`."""

    tip: str
    start: str
    work: str

    @classmethod
    async def plan(cls, workdir: RepositoryWorkdir, tip: str, start: str, work: str) -> Self:
        """Leading commits whose change the branch has, signed or rebased or picked, are left behind."""
        git, work = workdir.git, await on_landed_copies(workdir, work, start, tip)
        if (edits := await edits_in(git, work, tip)) and edits.sha == start:
            # The work needs the edits that it began on, so they move with it unless the branch has them.
            start = start if await committed_as(git, edits, tip) else edits.parents[0]
        marks = await git.text("rev-list", "--cherry-mark", "--right-only", f"{tip}...{work}", "--")
        landed = {mark[1:] for mark in marks.split() if mark.startswith("=")}
        for commit in await read_commits(git, "--first-parent", work, f"^{start}", f"^{tip}"):
            if commit.sha not in landed or await _was_empty(git, commit):
                break
            start = commit.sha
        return cls(tip, start, work)

    @classmethod
    async def under(cls, git: Git, commit: str, tip: str, task_id: str) -> Self | None:
        """The replay whose conflicts this commit settles, if it does."""
        for each in await read_commits(
            git, "--grep", _heading(task_id), "--fixed-strings", commit, f"^{tip}"
        ):
            heading, _, rest = each.message.partition("\n")
            if heading == _heading(task_id):
                return cls(tip, *rest.split())
        return None

    async def other_side(self, git: Git, task_id: str) -> str:
        """The tip's files, in a commit whose merge with the work adds only what came after the start."""
        message = f"{_heading(task_id)}\n{self.start} {self.work}\n"
        return await make_commit(
            git, f"{self.tip}^{{tree}}", [*dict.fromkeys([self.tip, self.start])], message
        )

    async def is_needless(self, git: Git) -> bool:
        return await git.is_ancestor(self.tip, self.work) and await git.is_ancestor(self.start, self.tip)

    async def run(self, workdir: RepositoryWorkdir, outcome: str, last_message: str) -> str:
        """The new last commit, which has the tree `outcome`. What no commit accounts for becomes one more."""
        git, head = workdir.git, self.tip
        tree, settled = await git.text("rev-parse", f"{head}^{{tree}}"), set[str]()
        commits = await own_commits(workdir, self.work, self.start, self.tip)
        own = {each.sha for each in commits}
        for commit in commits:
            others = [each for each in commit.parents[1:] if each not in own and await self._stays(git, each)]
            if commit.parents[1:] and not others:
                continue
            picked, conflicts = await _pick(git, tree, commit)
            settled.update(conflicts)
            if settled:
                picked = await with_files_of(git, picked, outcome, settled)
            if picked != tree or others or await _was_empty(git, commit):
                head, tree = await commit.copy(git, picked, [head, *others]), picked
        return head if tree == outcome else await make_commit(git, outcome, [head], last_message)

    async def _stays(self, git: Git, merged_in: str) -> bool:
        """Whether a branch that the work merged stays a parent. It must bring back nothing left behind."""
        if await git.is_ancestor(merged_in, self.tip):
            return False
        shared = (await git.text("merge-base", "--all", merged_in, self.start, ok=(0, 1))).split()
        return all([await git.is_ancestor(each, self.tip) for each in shared])


async def onto_committed_edits(
    workdir: RepositoryWorkdir, work: str, start: str, tip: str
) -> tuple[str, str]:
    """The work and its start for a landing. Uncommitted edits that it began on land with it, or else,
    if the branch has them by now, the work moves onto the branch's own commit of them."""
    git = workdir.git
    if not (edits := await edits_in(git, work, tip)):
        return work, start
    if committed := await committed_as(git, edits, tip):
        replay = Replay(committed, edits.sha, work)
        tree, conflicts = await merge_trees(git, await replay.other_side(git, "landing"), work)
        if not conflicts:
            return await replay.run(workdir, tree, "Keep what the work's merges changed\n"), committed
    return work, edits.parents[0] if edits.sha == start else start


def _heading(task_id: str) -> str:
    return f"The branch that task {task_id} rebases onto"


async def _pick(git: Git, tree: str, commit: Commit) -> tuple[str, list[str]]:
    ours = await make_commit(git, tree, commit.parents[:1], "So far\n")
    return await merge_trees(git, ours, commit.sha, "--allow-unrelated-histories")


async def _was_empty(git: Git, commit: Commit) -> bool:
    before = await git.text("rev-parse", f"{commit.parents[0]}^{{tree}}") if commit.parents else EMPTY_TREE
    return commit.tree == before
