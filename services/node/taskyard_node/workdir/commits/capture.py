"""Turning a workdir's files into a git tree.

Git lists what changed; the files are then copied out without following links, and recorded from the copy.
`git add` would not do: it runs `git status` inside nested repositories, and so obeys their config.
"""

import asyncio
import filecmp
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from taskyard._git.command import nul_separated
from taskyard._support.limits import KIB
from taskyard_node.storage.folders import in_thread, remove_tree
from taskyard_node.storage.paths import lineage
from taskyard_node.workdir.checkouts.filters import LFS_POINTER, filters_of, is_required, unfiltered
from taskyard_node.workdir.checkouts.working_tree import WorkingTree, is_attributes, link_index
from taskyard_node.workdir.commits.task_git import Staged
from taskyard_node.workdir.files import Copied, copy_out, status_inside
from taskyard_node.workdir.objects import Change, changes

_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


@dataclass(frozen=True)
class Captured:
    tree: str
    #: Whether a file that was read holds a secret, which it may have held before.
    saw_secret: bool = False
    staged: Staged = field(default_factory=Staged)
    #: Files that the task staged, and that are not its own.
    left_out: Sequence[str] = ()


async def capture(
    tree: WorkingTree,
    secrets: Sequence[bytes] = (),
    on: str = "",
    staging: Awaitable[Staged] | None = None,
    *,
    aborting: bool = False,
    as_is: bool = False,
    skip: Callable[[str], bool] | None = None,
) -> Captured:
    """What `git add --all` would make of the files, from the tree `on` and what the task has staged.

    Where an operation is unfinished, the paths that it staged stay as in `on`, unless `as_is`.
    So do those that `skip` picks.
    """
    async with _scratch(tree) as scratch:
        on, index, gitlinks = on or tree.base_tree, scratch.index, set(tree.gitlinks)
        if on != tree.base_tree:
            gitlinks = await tree.move_index(index, on)
        changed, (untracked, placeholders), staged = await asyncio.gather(
            tree.changed(index), _untracked(tree, index), staging or asyncio.sleep(0, Staged())
        )
        edited = {path for path in changed if not tree.is_setups_edit(path)}
        forced = {path for path in staged.added if gitlinks.isdisjoint(lineage(path))}
        new = {path for path in {*untracked, *forced} if not tree.is_withheld(path)}
        gone = {path for path in gitlinks if not tree.is_folder(path)}
        if staged.removed - gitlinks:
            ignored = await tree.git_for(index).fields(
                "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"
            )
            gone |= staged.removed.intersection(ignored) - gitlinks
        paths = {*edited, *new, *placeholders} - gone
        paths |= gone & gitlinks  # A file or a link may have taken a submodule's place.
        hidden = {path for path in staged.hidden & paths if not status_inside(tree.path, path)}
        paths -= hidden | set(filter(skip, paths) if skip else ())
        if (aborting or staged.unmerged) and not as_is:
            paths, gone = paths - staged.paths, gone - staged.paths
        left_out = sorted(forced - new)
        if not paths and not gone:
            return Captured(on, staged=staged, left_out=left_out)

        copied = await scratch.copy(paths, secrets)
        new_rules = on != tree.base_tree or any(map(is_attributes, paths))
        if new_rules or tree.layout.converts:
            # Line endings alone leave a file with no carriage return as it is.
            suspects = copied.paths if new_rules or tree.layout.transforms else copied.with_returns
            untouched = await scratch.untouched(edited.intersection(suspects))
            copied.paths = [path for path in copied.paths if path not in untouched]
        await scratch.update("--force-remove", [*copied.missing, *gone])
        if new_rules or tree.layout.transforms:
            await scratch.require_filters(copied.paths, secrets)
        await scratch.update("--add", copied.paths)
        return Captured(
            await tree.git_for(index).text("write-tree"), bool(copied.with_secrets), staged, left_out
        )


async def phantom_changes(tree: WorkingTree, paths: Collection[str], *, converted: bool) -> dict[str, Change]:
    """What the task's own git takes for changes among these files, though the task never touched them."""
    async with _scratch(tree) as scratch:
        edited = set(await tree.changed(scratch.index))
        by_setup = {path for path in paths if tree.is_setups_edit(path)}
        tracked = set(await tree.git_for(scratch.index).fields("ls-files", "-z")) if converted else set()
        copied = await scratch.copy(by_setup | tracked.intersection(paths), ())
        doubtful = edited.intersection(copied.paths) - by_setup
        touched = doubtful - await scratch.untouched(doubtful)
        await scratch.update("--add", [path for path in copied.paths if path not in touched], filters=False)
        return await changes(tree.git, [tree.base_tree], await tree.git_for(scratch.index).text("write-tree"))


class _Scratch:
    """An index that starts as the base's, and copies of the task's files."""

    def __init__(self, tree: WorkingTree, folder: Path) -> None:
        self._tree, self._folder = tree, folder
        self.index, self._files = folder / "index", folder / "files"
        link_index(tree.index, self.index)

    async def copy(self, paths: Collection[str], secrets: Sequence[bytes]) -> Copied:
        self._files.mkdir()
        return await in_thread(copy_out, self._tree.path, sorted(paths), self._files, secrets)

    async def update(self, how: str, paths: Collection[str], *, filters: bool = True) -> None:
        if paths:
            git = self._tree.git_for(self.index, self._files, filters=filters)
            await git.run("update-index", how, "--replace", "-z", "--stdin", input=nul_separated(paths))

    async def untouched(self, paths: set[str]) -> set[str]:
        """Those that are as a checkout writes them. Converting one back need not give the same blob."""
        same: set[str] = set()
        for filters in (False, True)[: 1 + bool(self._tree.config.filters)]:
            if rest := paths - same:
                originals = Path(mkdtemp(dir=self._folder))
                git = self._tree.git_for(self.index, originals, filters=filters).with_env(
                    GIT_LFS_SKIP_SMUDGE="1"
                )
                await git.run("checkout-index", "-z", "--stdin", input=nul_separated(rest))
                same |= await in_thread(_same_files, self._files, originals, rest)
        return same

    async def require_filters(self, paths: Collection[str], secrets: Sequence[bytes]) -> None:
        tree, files = self._tree, [path for path in paths if not (self._files / path).is_symlink()]
        unfit = {}
        for path, name in (await filters_of(tree.git_for(self.index, self._files), files)).items():
            if tree.enable_filter(name) or not is_required(name, tree.context):
                continue
            with (self._files / path).open("rb") as file:
                if not (name == "lfs" and LFS_POINTER.fullmatch(file.read(KIB))):
                    unfit[path] = name
        if unfit:
            raise unfiltered([*unfit], next(iter(unfit.values())), secrets)


@asynccontextmanager
async def _scratch(tree: WorkingTree) -> AsyncIterator[_Scratch]:
    folder = Path(mkdtemp(dir=tree.git_folder))
    try:
        yield _Scratch(tree, folder)
    finally:
        await in_thread(remove_tree, folder)


def _same_files(ours: Path, theirs: Path, paths: Collection[str]) -> set[str]:
    def is_same(one: Path, other: Path) -> bool:
        if one.is_symlink() or other.is_symlink() or not other.is_file():
            return False
        same_mode = not (one.stat().st_mode ^ other.stat().st_mode) & 0o100
        return same_mode and filecmp.cmp(one, other, shallow=False)

    return {path for path in paths if is_same(ours / path, theirs / path)}


async def _untracked(tree: WorkingTree, index: Path) -> tuple[list[str], list[str]]:
    """New files, those of nested repositories included, and the placeholders put into the index."""
    git = tree.git_for(index)
    placeholders: list[str] = []
    while True:
        paths = await git.fields("ls-files", "-z", "--others", "--exclude-standard")
        # Git stops at a nested repository unless the index already has a file in that folder.
        nested = {f"{path}.taskyard-placeholder" for path in paths if path.endswith("/")} - {*placeholders}
        if not nested:
            return [path for path in paths if not path.endswith("/")], placeholders
        entries = nul_separated(f"100644 {_EMPTY_BLOB}\t{path}" for path in nested)
        await git.run("update-index", "--add", "--replace", "-z", "--index-info", input=entries)
        placeholders += nested
