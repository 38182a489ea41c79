"""Whether a branch of a repository on this disk can move without harm to whoever has it checked out."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from pathlib import Path

from taskyard._git.command import Git
from taskyard.errors import quoted
from taskyard_common.landing import listed

_UNFINISHED = {
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "BISECT_START": "a bisection",
}
# These name the branch that a detached HEAD will return to.
_RETURNS_TO = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")


async def _any_edits(folder: Path) -> str:
    status = await Git.as_user(folder).run(
        "status", "--porcelain", "--untracked-files=no", "--ignore-submodules"
    )
    return "which has uncommitted changes" if status else ""


async def obstacle(
    repository: Path,
    branch: str,
    added: Collection[str],
    removed: Collection[str],
    edits_in_the_way: Callable[[Path], Awaitable[str]] = _any_edits,
) -> str:
    """Why the branch must stay where it is, or "". The paths are those that moving it adds and removes."""
    if not (folders := await checkouts_of(repository, branch)):
        return ""
    where = f"The branch {quoted(branch)} is checked out in {' and '.join(map(str, folders))}"
    if len(folders) > 1:
        return where
    if not (folder := folders[0]).is_dir():
        return f"{where}, which is missing"
    git_folder = await _git_folder(folder)
    for name, operation in _UNFINISHED.items():
        if (git_folder / name).exists():
            return f"{where}, which is in the middle of {operation}"
    if cause := await edits_in_the_way(folder):
        return f"{where}, {cause}"
    # Git would refuse to overwrite an untracked file, but not an ignored one.
    if lost := await asyncio.to_thread(lambda: sorted({*_in_the_way(folder, added)} - {*removed})):
        return f"{where}, where the work would overwrite the untracked or ignored {listed(lost)}"
    return ""


async def unedited(repository: Path, paths: Collection[str]) -> list[str]:
    """Those that no checkout of the repository has an uncommitted change to. None if it has no checkout."""
    every = await _worktrees(repository)
    folders = [folder for folder, facts in every if "bare" not in facts and folder.is_dir()]
    left, options = set(paths), ("--porcelain", "-z", "--untracked-files=all", "--no-renames")
    for folder in folders:
        if left:
            left -= {each[3:] for each in await Git.as_user(folder).fields("status", *options)}
    return sorted(left) if folders else []


async def _worktrees(repository: Path) -> list[tuple[Path, list[str]]]:
    listing = await Git.as_user(repository).text("worktree", "list", "--porcelain", "-z")
    entries = (entry.split("\0") for entry in listing.split("\0\0") if entry)
    return [(Path(first.removeprefix("worktree ")), facts) for first, *facts in entries]


async def checkouts_of(repository: Path, branch: str) -> list[Path]:
    found, names = [], (branch, f"refs/heads/{branch}")
    for folder, facts in await _worktrees(repository):
        if f"branch refs/heads/{branch}" in facts:
            found.append(folder)
        elif "detached" in facts and (folder / ".git").exists():
            git_folder = await _git_folder(folder)
            files = filter(Path.is_file, (git_folder / name for name in _RETURNS_TO))
            if any(os.fsdecode(file.read_bytes()).strip() in names for file in files):
                found.append(folder)
    return found


async def _git_folder(folder: Path) -> Path:
    return Path(await Git.as_user(folder).text("rev-parse", "--absolute-git-dir"))


def _in_the_way(folder: Path, added: Collection[str]) -> Iterator[str]:
    """The files at or under these paths, or where they need a folder."""
    for name in added:
        for part in [*reversed(Path(name).parents[:-1]), Path(name)]:
            if (path := folder / part).is_symlink() or (path.exists() and not path.is_dir()):
                yield str(part)
                break
        else:
            inside = (each for each in path.rglob("*") if each.is_symlink() or not each.is_dir())
            yield from (str(each.relative_to(folder)) for each in inside)
