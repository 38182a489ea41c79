"""A repository outside the node, and the credentials that reach it."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from taskyard._git.command import Git, is_url, without_credentials
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_REPOSITORY_ERROR
from taskyard_node.config.repositories import Credentials, RepositoryConfig
from taskyard_node.contract import AttemptFailed


class BranchMoved(AttemptFailed):
    """The branch is no longer where it was when it was merged. Merge into its new tip and push again."""

    def __init__(self, branch: str) -> None:
        super().__init__(FAILURE_CODE_REPOSITORY_ERROR, f"The branch {quoted(branch)} moved during the merge")


class BranchCheckedOut(AttemptFailed):
    """Moving it would harm the files or the unfinished work of whoever has it checked out."""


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
