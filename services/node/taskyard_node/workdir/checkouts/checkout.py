"""A commit's files in a checkout folder, with its LFS content and its submodules."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from taskyard._git.command import without_credentials
from taskyard.v1.git_pb2 import GitContext
from taskyard.v1.task_pb2 import FAILURE_CODE_LIMIT_EXCEEDED, FAILURE_CODE_SETUP_FAILED
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.contract import AttemptFailed
from taskyard_node.storage.folders import in_thread
from taskyard_node.workdir.checkouts.pool import CheckoutFolder
from taskyard_node.workdir.checkouts.submodules import submodule_locations
from taskyard_node.workdir.checkouts.working_tree import WorkingTree
from taskyard_node.workdir.clones.clone import Clone
from taskyard_node.workdir.clones.refs import Refs, refs_of

MAX_SUBMODULES = 200

#: Gives the clone of a submodule's repository, if the node may touch that.
CloneOf = Callable[[str], Clone | None]


class Checkout:
    """`scratch` gets the node's git folders. `borrow` is another git folder, whose objects it can read."""

    def __init__(
        self,
        folder: CheckoutFolder,
        scratch: Path,
        clone: Clone,
        config: RepositoryConfig,
        context: GitContext,
        borrow: Path | None = None,
    ) -> None:
        self.folder, self.path = folder, folder.work
        self.tree = WorkingTree(self.path, scratch / "git", clone, config, context, folder.index, borrow)
        self.commit = ""
        self.notes: list[str] = []
        self._scratch = scratch
        self._submodules: list[WorkingTree] = []

    @property
    def readable(self) -> list[Path]:
        return [path for tree in (self.tree, *self._submodules) for path in tree.readable]

    async def check_out(self, commit: str, upstream: Sequence[str]) -> None:
        """`upstream` names the commits whose LFS content the server has."""
        folder, tree = self.folder, self.tree
        # Until the checkout is whole, the pool must not trust its index.
        earlier, folder.attributes, self.commit = folder.attributes, None, commit
        # Such a file may have stood where the contents belong.
        drops_files = folder.contents and folder.commit != commit and await tree.drops_files(commit)
        await tree.check_out(commit)
        if earlier not in (None, tree.attributes):  # Files that git left alone would be converted otherwise.
            await in_thread(folder.empty)
            await tree.check_out(commit)
        elif drops_files:
            await in_thread(folder.refill)
        await _add_lfs_content(tree, upstream)
        folder.attributes, folder.commit = tree.attributes, commit

    async def hand_over(self, origin: str, clone_of: CloneOf, refs: Refs, began: Sequence[str]) -> None:
        """Add the submodules, and give the task its git folders."""
        await self._add_submodules(self.tree, origin, clone_of, began)
        await self.tree.hand_over(refs)
        for tree in self._submodules:
            await tree.hand_over(refs_of(tree.clone))
        self.folder.seal()

    async def is_edited(self) -> bool:
        return any([await tree.is_edited() for tree in (self.tree, *self.present_submodules())])

    async def restore(self) -> None:
        for tree in (self.tree, *self.present_submodules()):
            await tree.restore()

    async def additions(self) -> tuple[list[str], list[str]]:
        """As WorkingTree.additions, with those of the submodules."""
        added, edited = await self.tree.additions()
        for tree in self.present_submodules():
            added += [str(tree.path.relative_to(self.path) / path) for path in (await tree.additions())[0]]
        return added, edited

    async def finish_setup(self, share: Callable[[Path], bool]) -> None:
        """Call it between the node's last write and a task's first."""
        if await in_thread(self.folder.open_up, share):
            await self.tree.refresh()
        self.folder.seal()

    def present_submodules(self) -> list[WorkingTree]:
        return [
            each for each in self._submodules if self.tree.is_folder(str(each.path.relative_to(self.path)))
        ]

    async def _add_submodules(
        self, parent: WorkingTree, origin: str, clone_of: CloneOf, began: Sequence[str] = ()
    ) -> None:
        if not (parent.gitlinks and self.tree.config.submodules):
            return
        for path, locations in (await submodule_locations(parent, origin, began)).items():
            if not parent.is_folder(path):
                continue
            if not (clone := next(filter(None, map(clone_of, locations)), None)):
                # Whole, because a note is redacted before it is cut.
                url = without_credentials(locations[-1])
                self.notes.append(f"The submodule {path!r} is empty: {url!r} is not in the node's repos")
                continue
            if len(self._submodules) == MAX_SUBMODULES:
                raise AttemptFailed(
                    FAILURE_CODE_LIMIT_EXCEEDED,
                    f"The repository has more than {MAX_SUBMODULES} submodules: set submodules = false",
                )
            commit = await clone.commit_of(parent.gitlinks[path])
            if not clone.refs:
                await clone.list_refs()
            git_folder = self._scratch / f"git-{len(self._submodules)}"
            tree = WorkingTree(parent.path / path, git_folder, clone, self.tree.config, self.tree.context)
            self._submodules.append(tree)
            tree.apply_ignore_rules()
            await tree.check_out(commit)
            await _add_lfs_content(tree, [commit])
            await self._add_submodules(tree, locations[-1], clone_of)


async def _add_lfs_content(tree: WorkingTree, upstream: Sequence[str]) -> None:
    if tree.wants_lfs and tree.config.lfs:
        if not shutil.which("git-lfs"):
            raise AttemptFailed(
                FAILURE_CODE_SETUP_FAILED,
                "The repository uses Git LFS: install git-lfs on the node, "
                "or set lfs = false in its [repositories] table",
            )
        await tree.clone.fetch_lfs(list(upstream))
        await tree.replace_lfs_pointers()
