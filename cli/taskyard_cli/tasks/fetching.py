"""Bringing a task's commit into a user's repository."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard._git.bundles import read_header, unpack_bundle
from taskyard._git.command import Git, GitError, is_revision, is_sha
from taskyard.checkout import Checkout
from taskyard.client import AsyncClient
from taskyard.errors import failed_precondition, invalid, quoted
from taskyard.v1.task_pb2 import Task


async def checkout_for(task: Task, folder: Path) -> Checkout:
    """The repository around `folder`, unless that is not a clone of the task's and the task's own is here."""
    own = Path(task.spec.repo)
    if not (own.is_absolute() and own.is_dir()):
        return await Checkout.around(folder, "run this in a clone of the task's repository")
    if await _has_commit(folder, task.spec.ref):
        return await Checkout.around(folder)
    return await Checkout.around(own)


async def make_branch(
    client: AsyncClient, checkout: Checkout, branch: str, commit: str, bundle_id: str
) -> None:
    """Make a branch at a task's commit. One that exists moves only forward."""
    git = checkout.git
    if not is_sha(commit):
        raise invalid(f"The task's commit {quoted(commit)} is not a commit id: run the task again")
    if not (is_revision(branch) and await git.run("check-ref-format", "--branch", branch, ok=(0, 128))):
        raise invalid(f"{quoted(branch)} cannot name a branch: choose another with --branch")
    if (existing := await git.resolve(f"refs/heads/{branch}")) == commit:
        return
    if bundle_id:
        with TemporaryDirectory(prefix="taskyard-") as scratch:
            bundle = Path(scratch, "result.bundle")
            await client.download(bundle_id, bundle)
            for needed in read_header(bundle).prerequisites:
                await _require(checkout, needed)
            await unpack_bundle(git, checkout.git_folder, bundle)
    await _require(checkout, commit)
    if not existing:
        await git.run("branch", "--no-track", "--", branch, commit)
    elif await git.is_ancestor(existing, commit):
        await _move_forward(git, branch, commit)
    else:
        raise failed_precondition(
            f"The branch {quoted(branch)} exists with other commits: choose another with --branch"
        )


async def _move_forward(git: Git, branch: str, commit: str) -> None:
    """A fetch moves it only forward, and not while any worktree has it checked out or is rebasing it."""
    options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules")
    try:
        await git.run("fetch", *options, "--", ".", f"{commit}:refs/heads/{branch}")
    except GitError as error:
        if "refusing to fetch into" not in error.stderr.lower():
            raise
        raise failed_precondition(
            f"The branch {quoted(branch)} exists and is checked out, so it was not moved: "
            f"there, run `git merge --ff-only {commit[:12]}`"
        ) from None


async def _has_commit(folder: Path, commit: str) -> bool:
    with suppress(GitError):
        return is_sha(commit) and bool(await Git.as_user(folder).resolve(commit))
    return False


async def _require(checkout: Checkout, commit: str) -> None:
    if await checkout.git.resolve(commit):
        return
    remote, _ = await checkout.origin()
    if remote:
        with suppress(GitError):
            await checkout.git.run(
                "fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", remote, commit
            )
    if not await checkout.git.resolve(commit):
        raise failed_precondition(
            f"{checkout} lacks the commit {commit[:12]} that the task built on: "
            "run this in an up-to-date clone of the task's repository"
        )
