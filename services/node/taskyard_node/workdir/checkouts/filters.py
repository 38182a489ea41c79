"""Git's clean filters, such as git-crypt's. A file that needs one never gets into a commit without it."""

import re
from collections.abc import Collection, Iterator, Sequence

from taskyard._git.command import Git, nul_separated
from taskyard.v1.git_pb2 import GitContext
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.contract import AttemptFailed
from taskyard_node.workdir.files import UnfitFiles, named

LFS_POINTER = re.compile(rb"version https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")
# A clone that is still locked does not say that these are required.
_ENCRYPTS = re.compile(r"crypt|secret|sops|vault|gpg|\bage\b", re.IGNORECASE)


def filter_settings(config: RepositoryConfig) -> Iterator[tuple[str, str]]:
    # Away from the task's files, which a command such as `python -m NAME` would run.
    elsewhere = "cd / && unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE && "
    for name, commands in config.filters.items():
        yield f"filter.{name}.clean", elsewhere + commands.clean
        yield f"filter.{name}.smudge", elsewhere + commands.smudge
        yield f"filter.{name}.required", "true"


async def filters_of(git: Git, paths: Collection[str], *options: str) -> dict[str, str]:
    """For those of the paths that have a filter, its name."""
    if not paths:
        return {}
    fields = await git.fields("check-attr", *options, "-z", "--stdin", "filter", input=nul_separated(paths))
    found = zip(fields[::3], fields[2::3], strict=True)
    return {path: name for path, name in found if name not in ("unspecified", "unset", "set")}


def is_required(name: str, context: GitContext) -> bool:
    """Only the submitter's git config says so. Without it, every filter counts as required."""
    return bool(_ENCRYPTS.search(name)) or context.filters.get(name, name == "lfs" or not context.from_clone)


def unfiltered(paths: Sequence[str], name: str, secrets: Sequence[bytes]) -> AttemptFailed:
    file, shown = named(paths[:1], secrets), named([name], secrets)
    remedy = (
        "install git-lfs and leave `lfs` on"
        if name == "lfs"
        else "add it to `filters` in its [repositories] table"
    )
    return UnfitFiles(
        FAILURE_CODE_INVALID_TASK,
        f"The work changes {file}, which needs the git filter {shown}, and this node lacks that: {remedy}",
        repair=f"{file} needs the git filter {shown}, which is not here, so no change to it can be kept. "
        "Undo that change, in your commits too, and say in your answer what you left out.",
        paths=paths,
    )
