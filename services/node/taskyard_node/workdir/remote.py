"""A repository outside the node, and the credentials that reach it."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from taskyard.errors import quoted
from taskyard.git import Git, GitError, is_revision, is_url, without_credentials
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, FAILURE_CODE_REPOSITORY_ERROR
from taskyard_node.contract import AttemptFailed
from taskyard_node.workdir.config import Credentials, RepositoryConfig


class BranchMoved(AttemptFailed):
    """The branch gained commits after it was fetched. Merge into its new tip and push again."""

    def __init__(self, branch: str) -> None:
        super().__init__(FAILURE_CODE_REPOSITORY_ERROR, f"The branch {quoted(branch)} moved during the merge")


class BranchCheckedOut(AttemptFailed):
    """Moving it would leave someone's files and index behind their HEAD."""


@dataclass(frozen=True)
class Remote:
    location: str
    config: RepositoryConfig

    def __str__(self) -> str:
        return quoted(without_credentials(self.location), 200)

    def git(self, git_folder: Path, login: Credentials | None = None) -> Git:
        """Git with the operator's own settings, and over them this repository's."""
        login = login or self.config
        git = Git.as_user(git_folder).with_env(GIT_DIR=git_folder, GIT_LFS_SKIP_PUSH="1")
        git = git.with_config([("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "120")])
        if self.location.startswith(("https://", "http://")) and (login.token_env or login.token_file):
            git = self._with_token(git, login)
        if self.config.ca_file:
            git = git.with_env(GIT_SSL_CAINFO=self.config.ca_file)
        if login.ssh_key or self.config.known_hosts:
            git = git.with_env(GIT_SSH_COMMAND=self._ssh_command(login))
        return git

    async def lfs(self, git: Git, command: str, *args: str, input: bytes = b"") -> None:
        url = self.location if is_url(self.location) else Path(self.location).as_uri()
        settings = [("remote.taskyard.url", url), ("lfs.locksverify", "false")]
        if self.config.lfs_url:
            settings.append(("lfs.url", self.config.lfs_url))
        # Git LFS installs its hooks on every run: this keeps them out of the operator's hooks folder.
        settings.append(("core.hooksPath", str(git.cwd / "unused-hooks")))
        await git.with_config(settings).run("lfs", command, "taskyard", *args, input=input)

    async def check_push(self, branch: str) -> None:
        if not is_revision(branch):
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, f"{quoted(branch)} is not a branch name")
        if path := local_path(self.location):
            await self._refuse_if_checked_out(path, branch)
        elif self.config.push is None:
            raise AttemptFailed(
                FAILURE_CODE_INVALID_TASK,
                f"This node may not push to {self}: add `push` credentials to its [repositories] table",
            )

    async def push(self, git_folder: Path, commit: str, branch: str, lfs_objects: set[str]) -> None:
        """Move a branch forward, never by force. The caller has just called check_push."""
        git = self.git(git_folder, self.config.push or Credentials())
        if lfs_objects:
            await self.lfs(git, "push", "--object-id", *lfs_objects)
        options = ("--porcelain", "--no-follow-tags", "--recurse-submodules=no")
        try:
            await git.run("push", *options, "--", self.location, f"{commit}:refs/heads/{branch}")
        except GitError as error:
            lost_race = "cannot lock ref" in error.stderr and "but expected" in error.stderr
            if lost_race or b"\t[rejected]" in error.stdout:
                raise BranchMoved(branch) from None
            raise

    async def _refuse_if_checked_out(self, path: Path, branch: str) -> None:
        # Git refuses this too, unless the repository's receive.denyCurrentBranch says otherwise.
        worktrees = await Git.as_user(path).text("worktree", "list", "--porcelain")
        for first, *facts in map(str.splitlines, worktrees.split("\n\n")):
            if f"branch refs/heads/{branch}" in facts:
                message = f"The branch {quoted(branch)} is checked out in {first.removeprefix('worktree ')}"
                raise BranchCheckedOut(FAILURE_CODE_INVALID_TASK, message)

    def _with_token(self, git: Git, login: Credentials) -> Git:
        if not (token := login.token()):
            source = login.token_file or f"${login.token_env}"
            message = f"The token for {self} is missing: put it in {source} on the node"
            raise AttemptFailed(FAILURE_CODE_REPOSITORY_ERROR, message)
        return git.with_token(login.username, token, *filter(None, (self.location, self.config.lfs_url)))

    def _ssh_command(self, login: Credentials) -> str:
        options = ["BatchMode=yes", "ConnectTimeout=30", "ServerAliveInterval=30", "ControlPath=none"]
        if login.ssh_key:
            options += [f'IdentityFile="{login.ssh_key}"', "IdentitiesOnly=yes"]
        if self.config.known_hosts:
            options += [f'UserKnownHostsFile="{self.config.known_hosts}"', "StrictHostKeyChecking=yes"]
        return shlex.join(["ssh", *(f"-o{option}" for option in options)])


def local_path(location: str) -> Path | None:
    """Where a path or a file:// URL really leads."""
    if location.startswith("file://"):
        location = unquote("/" + location.removeprefix("file://").partition("/")[2])
    return None if is_url(location) else Path(os.path.realpath(location))
