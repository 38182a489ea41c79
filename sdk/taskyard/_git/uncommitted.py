"""A commit of a working tree as it is, made without a change to its files, index or refs."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard._git.command import Git, nul_separated
from taskyard._support.limits import MIB
from taskyard.errors import failed_precondition, invalid, quoted
from taskyard.v1.git_pb2 import Identity

TRAILER = "Taskyard-Uncommitted: true"
MAX_UNCOMMITTED_BYTES = 100 * MIB
_MESSAGE = f"Add the edits that the task started from\n\n{TRAILER}\n"
_MOST_NAMED = 5


async def commit_edits(
    git: Git, head: str, author: Identity, spared: Collection[Path]
) -> tuple[str, list[str]]:
    """The commit, which is `head` if nothing is edited, and warnings. `git` runs in the top folder.

    Untracked files are in it, but for those that are ignored or `spared`.
    """
    if await git.run("ls-files", "--unmerged"):
        raise failed_precondition("The working tree has unresolved conflicts: resolve them first")
    others = await git.fields("ls-files", "-z", "--others", "--exclude-standard")
    nested = [name for name in others if name.endswith("/")]
    new = [name for name in others if not name.endswith("/") and git.cwd / name not in spared]
    _require_small(git.cwd, [*new, *await git.fields("ls-files", "-z", "--modified")])
    own_index = await git.text("rev-parse", "--path-format=absolute", "--git-path", "index")
    with TemporaryDirectory(prefix="taskyard-") as scratch:
        with suppress(FileNotFoundError):
            shutil.copy2(own_index, Path(scratch, "index"))
        aside = git.with_env(GIT_INDEX_FILE=Path(scratch, "index")).with_config(
            [("core.splitIndex", "false")]
        )
        await aside.run("add", "--update")
        if new:
            await aside.run("update-index", "--add", "--replace", "-z", "--stdin", input=nul_separated(new))
        tree = await aside.text("write-tree")
    status = await git.fields("status", "--porcelain=v2", "-z", "--no-renames", "--untracked-files=no")
    # The third field of a submodule with edited files is S, any letter, and then M.
    nested += [row[8] for row in (each.split(" ", 8) for each in status) if row[2][::2] == "SM"]
    warnings = [f"The task also gets the untracked {_named(new)}"] * bool(new)
    warnings += [f"The task will not see the edits in the nested repository {_named(nested)}"] * bool(nested)
    if tree == await git.text("rev-parse", f"{head}^{{tree}}"):
        return head, warnings
    name, email = author.name or "Taskyard", author.email or "taskyard@localhost"
    git = git.with_env(
        GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_COMMITTER_NAME=name, GIT_COMMITTER_EMAIL=email
    )
    return await git.text("commit-tree", "-p", head, tree, input=_MESSAGE.encode()), warnings


def _require_small(top: Path, names: list[str]) -> None:
    sizes = {name: (top / name).lstat().st_size for name in names if os.path.lexists(top / name)}
    if sum(sizes.values()) > MAX_UNCOMMITTED_BYTES:
        raise invalid(
            f"The edited and untracked files are over {MAX_UNCOMMITTED_BYTES // MIB} MiB, and the largest is "
            f"{quoted(max(sizes, key=sizes.__getitem__))}: add what the task does not need to .gitignore"
        )


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(quoted(name) for name in names[:_MOST_NAMED]) + more
