"""The branch that a landing moves."""

from pathlib import Path

from taskyard._git.bundles import new_lfs_objects
from taskyard._git.command import GitError, is_revision
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, FAILURE_CODE_REPOSITORY_ERROR, TaskSpec
from taskyard_node.config.repositories import Credentials
from taskyard_node.contract import AttemptFailed
from taskyard_node.landing.checkouts import checkouts_of, obstacle, unedited
from taskyard_node.landing.commits import EMPTY_TREE
from taskyard_node.landing.uncommitted import EditedCheckout, with_edits
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.clones.remote import BranchCheckedOut, BranchMoved, local_path
from taskyard_node.workdir.failures import failing_as

_UPDATE_CHECKOUT = "--receive-pack=git -c receive.denyCurrentBranch=updateInstead receive-pack"
_LEAVE_CHECKOUT = "--receive-pack=git -c receive.denyCurrentBranch=ignore receive-pack"


class Branch:
    def __init__(self, workdir: RepositoryWorkdir, name: str) -> None:
        if not (remote := workdir.repository.clone.remote):
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, "This node has no repository to push to")
        if not is_revision(name):
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, f"{quoted(name)} is not a branch name")
        self._git, self._git_folder = workdir.git, workdir.checkout.tree.git_folder
        self._remote, self._name, self._ref = remote, name, f"refs/heads/{name}"
        self._path: Path | None = local_path(remote.location)

    async def tip(self) -> str:
        """Where it is now, or "" if it does not exist."""
        with failing_as(FAILURE_CODE_REPOSITORY_ERROR, f"Cannot read {self._remote}"):
            git = self._remote.git(self._git_folder)
            listing = await git.text("ls-remote", "--", self._remote.location, self._ref)
        return next((line[:40] for line in listing.splitlines() if line[41:] == self._ref), "")

    async def check_push(self, tip: str, commit: str) -> EditedCheckout | None:
        """Fail now if the push is sure to fail, before any checks run."""
        if self._path is None and self._remote.config.push is None:
            raise AttemptFailed(
                FAILURE_CODE_INVALID_TASK,
                f"This node may not push to {self._remote}: "
                "add `push` credentials to its [repositories] table",
            )
        return await self.check_checkout(tip, commit)

    async def check_checkout(self, tip: str = "", commit: str = "") -> EditedCheckout | None:
        """Gives the checkout if it has edits that the commit brings, for git would not move that one."""
        if (path := self._path) is None:
            return None
        with failing_as(FAILURE_CODE_REPOSITORY_ERROR, f"Cannot push to {self._remote}"):
            if not (cause := await obstacle(path, self._name, *await self._added_and_removed(tip, commit))):
                return None
            if tip and (before := await with_edits(self._git, tip, commit)):
                folder, *_ = await checkouts_of(path, self._name)
                edited = EditedCheckout(folder, self._git_folder / "objects", before, commit)
                paths = await self._added_and_removed(before, commit)
                if not (cause := await obstacle(path, self._name, *paths, lambda _: edited.obstacle())):
                    return edited
            raise BranchCheckedOut(FAILURE_CODE_INVALID_TASK, cause)

    async def discarded_edits(self, tip: str, commit: str) -> list[str]:
        """The files whose uncommitted edits the commit brings, though the checkout has dropped them."""
        if self._path is None or not (before := await with_edits(self._git, tip, commit)):
            return []
        edited = await self._git.fields("diff-tree", "-r", "-z", "--name-only", tip, before)
        return await unedited(self._path, edited)

    async def _added_and_removed(self, old: str, new: str) -> tuple[list[str], list[str]]:
        options = ("-r", "-z", "--name-status", "--diff-filter=ADT")
        fields = await self._git.fields("diff-tree", *options, old or EMPTY_TREE, new or EMPTY_TREE)
        kinds = dict(zip(fields[1::2], fields[::2], strict=True))
        # A path that changes its type is both: git deletes a submodule's folder to put a file there.
        return [path for path in kinds if kinds[path] != "D"], [path for path in kinds if kinds[path] != "A"]

    async def push(self, tip: str, commit: str) -> None:
        """Move it forward, only if it is still at `tip`. With no tip, only if it does not exist."""
        edited = await self.check_push(tip, commit)
        remote = self._remote
        with failing_as(FAILURE_CODE_REPOSITORY_ERROR, f"Cannot push to {remote}"):
            assert not tip or await self._git.is_ancestor(
                tip, commit
            )  # --force-with-lease alone would allow a rewrite.
            git = remote.git(self._git_folder, remote.config.push or Credentials())
            if lfs := await new_lfs_objects(self._git, self._git_folder, commit, filter(None, [tip])):
                await remote.lfs(git, "push", "--object-id", *lfs)
            options = ["--porcelain", "--no-follow-tags", "--recurse-submodules=no"]
            options += [
                f"--force-with-lease={self._ref}:{tip}",
                *[_LEAVE_CHECKOUT if edited else _UPDATE_CHECKOUT] * bool(self._path),
            ]
            try:
                await git.run("push", *options, "--", remote.location, f"{commit}:{self._ref}")
            except GitError:
                if await self.tip() != tip:
                    raise BranchMoved(self._name) from None
                await self.check_checkout(tip, commit)
                raise
        if edited:
            with failing_as(
                FAILURE_CODE_INVALID_TASK, f"It landed, but the files in {edited.folder} are behind"
            ):
                await edited.move(tip)


async def check_destination(workdir: RepositoryWorkdir, spec: TaskSpec) -> None:
    """For a pipeline's first step: fail now if its landing would."""
    remote, step = workdir.repository.clone.remote, spec.step
    if remote is None or remote.location != spec.repo:
        return  # An upload or an origin does not have the branches of the submitter's folder.
    branch = Branch(workdir, step.into)
    if not step.create and not await branch.tip():
        message = f"{remote} has no branch {quoted(step.into)} to land on: check the name, or add --create"
        raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
    if spec.uncommitted:
        return  # Whether its edits are in the way shows only with the outcome.
    try:
        await branch.check_checkout()
    except BranchCheckedOut as refusal:
        message = (
            f"{refusal}, so nothing could land there: clear that up, or leave out --into and merge later"
        )
        raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message) from None
