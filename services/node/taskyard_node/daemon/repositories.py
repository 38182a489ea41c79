"""Finds the repositories on this machine that the node may touch, so that people can choose among them."""

import asyncio
import glob
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NoReturn

from taskyard._git.command import Git, GitError
from taskyard._support.limits import KIB
from taskyard.checkout import origin_of
from taskyard.v1.node_service_pb2 import LocalRepositories, LocalRepository
from taskyard_common.offers import MAX_BRANCHES, MAX_REPOSITORIES

_RESCAN_SECONDS = 30
_MOST_FOLDERS = 2000


async def watch_repositories(patterns: Sequence[str], tell: Callable[[LocalRepositories], None]) -> NoReturn:
    told = LocalRepositories()
    while True:
        found = LocalRepositories()
        for path in await asyncio.to_thread(_paths, patterns):
            with suppress(GitError):
                found.repositories.append(await _describe(path))
        if found != told:
            tell(told := found)
        await asyncio.sleep(_RESCAN_SECONDS)


def _paths(patterns: Sequence[str]) -> list[Path]:
    """A star stands for one level of folders here, which keeps the search short."""
    globs = (glob.escape(each).replace("[*]", "*") for each in patterns if each.startswith("/"))
    matches = (Path(path) for each in globs for path in sorted(islice(glob.iglob(each), _MOST_FOLDERS)))  # noqa: PTH207
    return list(islice(filter(_is_repository, dict.fromkeys(matches)), MAX_REPOSITORIES))


def _is_repository(path: Path) -> bool:
    with suppress(OSError):
        is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
        return str(path).isprintable() and (is_bare or (path / ".git").exists())
    return False


async def _describe(path: Path) -> LocalRepository:
    git = replace(Git.as_user(path), timeout=10)
    # The last key counts most, so the branch that is checked out is never cut off.
    order = ("--sort=-committerdate", "--sort=-HEAD", f"--count={MAX_BRANCHES}")
    listed = await git.text("for-each-ref", *order, "--format=%(HEAD)%(refname:lstrip=2)", "refs/heads")
    lines = [line for line in listed.split("\n") if line and line.isprintable()]
    head = next((line[1:] for line in lines if line.startswith("*")), "")
    _, remote = await origin_of(git, path)
    remote = remote if remote.isprintable() and len(remote) <= KIB else ""
    return LocalRepository(path=str(path), branches=[line[1:] for line in lines], head=head, remote=remote)
