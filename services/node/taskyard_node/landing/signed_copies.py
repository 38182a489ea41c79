"""Signed copies of commits. A signature changes a commit's id, so a branch may have work under other ids."""

from collections.abc import Sequence

from taskyard._git.command import GitError
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.config.signing import Signing
from taskyard_node.contract import AttemptFailed
from taskyard_node.landing.commits import own_commits, read_commits
from taskyard_node.workdir import RepositoryWorkdir


async def on_landed_copies(workdir: RepositoryWorkdir, work: str, start: str, tip: str) -> str:
    """The work, with the branch's own copy in place of each commit that it has one of."""
    if tip == start or not (own := await own_commits(workdir, work, start, tip)):
        return work
    landed = {
        (each.tree, each.parents, each.author, each.message): each.sha
        for each in await read_commits(workdir.git, tip, f"^{work}")
    }
    copies: dict[str, str] = {}
    for each in own:
        parents = _replaced(each.parents, copies)
        if copy := landed.get((each.tree, parents, each.author, each.message)):
            copies[each.sha] = copy
        elif parents != each.parents:
            copies[each.sha] = await each.copy(workdir.git, each.tree, parents)
    return copies.get(work, work)


async def signed(
    workdir: RepositoryWorkdir, signing: Signing, commit: str, work: str, start: str, tip: str
) -> str:
    """`commit` is the work, or its merge into the tip. Commits that no task made keep their ids."""
    commits = await own_commits(workdir, work, start, tip)
    if commit != work:
        commits += await read_commits(workdir.git, "--max-count=1", commit)
    git = signing.apply(workdir.git)
    copies: dict[str, str] = {}
    try:
        for each in commits:
            copies[each.sha] = await each.copy(git, each.tree, _replaced(each.parents, copies), "-S")
    except GitError as error:
        message = f"Nothing landed, for the node could not sign ({error}): correct `sign` in its config"
        raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message) from None
    return copies.get(commit, commit)


def _replaced(parents: Sequence[str], copies: dict[str, str]) -> tuple[str, ...]:
    return tuple(copies.get(each, each) for each in parents)
