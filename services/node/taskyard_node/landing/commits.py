"""Reading the commits of a piece of work, and making copies of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from taskyard._git.command import Git
from taskyard_node.workdir import RepositoryWorkdir

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


@dataclass(frozen=True)
class Commit:
    sha: str
    tree: str
    parents: tuple[str, ...]
    #: The name, the address and the date.
    author: tuple[str, str, str]
    message: str

    async def copy(self, git: Git, tree: str, parents: Sequence[str], *options: str) -> str:
        name, email, date = self.author
        git = git.with_env(GIT_AUTHOR_NAME=name or email, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=f"@{date}")
        return await make_commit(git, tree, parents, self.message, *options)


async def make_commit(git: Git, tree: str, parents: Sequence[str], message: str, *options: str) -> str:
    links = (word for parent in parents for word in ("-p", parent))
    return await git.text("commit-tree", *options, *links, tree, input=os.fsencode(message))


async def read_commits(git: Git, *revisions: str) -> list[Commit]:
    """Parents come first."""
    options = ("-z", "--topo-order", "--reverse", "--date=raw", "--format=%H%n%T%n%P%n%an%n%ae%n%ad%n%B")
    rows = (entry.split("\n", 6) for entry in await git.fields("log", *options, *revisions, "--"))
    return [
        Commit(sha, tree, tuple(parents.split()), (name, email, date), message)
        for sha, tree, parents, name, email, date, message in rows
    ]


async def own_commits(workdir: RepositoryWorkdir, work: str, *known: str) -> list[Commit]:
    """What the work has and the known commits lack, less the repository's branches that it merged in."""
    git, span = workdir.git, [work, *(f"^{each}" for each in known)]
    commits = await read_commits(git, *span)
    if not (merged_in := [parent for each in commits for parent in each.parents[1:]]):
        return commits
    first = (await git.text("rev-list", "--first-parent", *span, "--")).split()[-1]
    path = workdir.repository.clone.path
    clone = Git.isolated(path).with_env(GIT_DIR=path)
    # A branch with the work itself on it, as `taskyard fetch` makes, says nothing of whose a commit is.
    options = ["--format=%(refname)", *[f"--no-contains={first}"] * bool(await clone.resolve(first))]
    for parent in merged_in:
        if await clone.resolve(parent):
            refs = await clone.text(
                "for-each-ref", *options, f"--contains={parent}", "refs/heads", "refs/remotes"
            )
            if any(not ref.startswith("refs/heads/taskyard/") for ref in refs.split()):
                span.append(f"^{parent}")
    return await read_commits(git, *span)
