"""All of a node's workdirs, and the clones behind them."""

import hashlib
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import mkdtemp

from taskyard._git.command import GitError, is_url, without_credentials
from taskyard._git.repos import repo_allowed
from taskyard._screening.secret_fields import is_secret_name
from taskyard.errors import quoted
from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_REPOSITORY_ERROR,
    FAILURE_CODE_SETUP_FAILED,
    TaskSpec,
)
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.storage.disk import Disk
from taskyard_node.storage.folders import in_thread, remove_tree
from taskyard_node.workdir.base import Workdir
from taskyard_node.workdir.checkouts.pool import CheckoutPool
from taskyard_node.workdir.clones.clone import Clone
from taskyard_node.workdir.clones.leftovers import remove_leftovers
from taskyard_node.workdir.clones.remote import Remote, local_path
from taskyard_node.workdir.failures import failing_as
from taskyard_node.workdir.files import Secrets
from taskyard_node.workdir.plain import PlainWorkdir
from taskyard_node.workdir.repository import Repository, RepositoryWorkdir

# A shorter one, such as a test database's password "postgres", is all over its repository.
SHORTEST_KEY = 16


class Workdirs:
    """`repos` and `repositories` are the node config's keys of those names."""

    def __init__(
        self,
        disk: Disk,
        repos: Sequence[str],
        repositories: Mapping[str, RepositoryConfig] | None = None,
    ) -> None:
        self._disk, self._root = disk, disk.root
        self.pool = CheckoutPool(disk)
        self._repos = repos
        self._real_repos = [os.path.realpath(each) if each.startswith("/") else each for each in repos]
        self._repositories = repositories or {}
        self._logins = [login for config in self._repositories.values() for login in config.logins()]
        self._attempts = self._root / "attempts"
        self._clones: dict[str, Clone] = {}

    @property
    def hidden_paths(self) -> list[Path]:
        """Credentials and signing keys, which no task may see."""
        files = [path for login in self._logins for path in (login.token_file, login.ssh_key) if path]
        signings = (config.sign for config in self._repositories.values() if config.sign)
        return [*files, *(path for signing in signings for path in signing.hidden_paths)]

    @property
    def secrets(self) -> list[str]:
        """The git credentials as they are now, and the keys among the repositories' variables."""
        return [
            *self._credentials(),
            *(key for config in self._repositories.values() for key in _keys_in_env(config)),
        ]

    def secrets_for(self, spec: TaskSpec) -> list[str]:
        """Less the keys of other repositories, which its task cannot read."""
        listed = filter(self._allows, (spec.repo, spec.source.origin)) if spec.repo else ()
        return [*self._credentials(), *_keys_in_env(self._config_for(*listed))]

    def _credentials(self) -> list[str]:
        files = [login.ssh_key for login in self._logins]
        files += [config.sign.ssh_key for config in self._repositories.values() if config.sign]
        keys = [file.read_text() for file in files if file and file.is_file()]
        # A key's first line and short last line are much the same in every key.
        key_lines = [line for key in keys for line in re.findall(r"^[\w+/=]{40,}", key, re.MULTILINE)[1:]]
        return [*filter(None, (login.token() for login in self._logins)), *key_lines]

    async def sweep(self) -> None:
        """Remove what a crash left behind. Call it at start, before any workdir is open."""
        await in_thread(remove_tree, self._attempts)
        self.pool.sweep()
        for clone in self._root.glob("clones/*"):
            await in_thread(remove_leftovers, clone)

    @asynccontextmanager
    async def open(
        self, assignment: Assignment, artifacts: Artifacts, secrets: Secrets = tuple, *, onto: str = ""
    ) -> AsyncIterator[Workdir]:
        """A workdir with the attempt's starting point in it, removed when the block ends.

        The assignment must hold all of its dependencies. `secrets` gives the values that no commit may add,
        besides the git credentials and the keys among its own repository's variables. With `onto`, the start
        is that branch's tip, and the dependencies' commits are at hand.
        """

        spec = assignment.spec
        # The submitter chooses both names, so one that is not listed must select nothing.
        listed = [location for location in (spec.repo, spec.source.origin) if self._allows(location)]

        def all_secrets() -> list[str]:
            return [*secrets(), *self.secrets_for(spec)]

        with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot make a workdir"):
            self._attempts.mkdir(parents=True, exist_ok=True, mode=0o700)
            folder = Path(mkdtemp(dir=self._attempts, prefix=""))
        try:
            async with AsyncExitStack() as leases:
                if assignment.spec.repo:
                    yield await self._check_out(
                        folder, assignment, listed, artifacts, all_secrets, onto, leases
                    )
                else:
                    workdir = PlainWorkdir(folder, artifacts, all_secrets)
                    with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot restore the checkpoint"):
                        await workdir.prepare(assignment.checkpoint)
                    yield workdir
        finally:
            await in_thread(remove_tree, folder)

    async def _check_out(
        self,
        folder: Path,
        assignment: Assignment,
        listed: list[str],
        artifacts: Artifacts,
        secrets: Secrets,
        onto: str,
        leases: AsyncExitStack,
    ) -> Workdir:
        remote = self._remote_for(assignment.spec, listed)
        config = self._config_for(*listed)

        def clone_of(location: str) -> Clone | None:
            return self._lease(self._remote(location), leases) if self._allows(location) else None

        async def prepare(clone: Clone) -> Workdir:
            clone.create()
            location, lasting = (
                remote.location if remote else listed[0],
                not clone.path.is_relative_to(folder),
            )
            repository = Repository(assignment.project, location, clone, config, self.pool, clone_of, lasting)
            checkout = await leases.enter_async_context(repository.take_folder())
            workdir = RepositoryWorkdir(folder, checkout, assignment, repository, artifacts, secrets)
            await workdir.prepare(onto)
            return workdir

        remedy = "check the address, and the credentials in the node's [repositories] table"
        with failing_as(FAILURE_CODE_REPOSITORY_ERROR, f"Cannot check out {remote or 'the upload'}", remedy):
            if not remote:
                return await prepare(Clone(folder / "clone", None))
            try:
                return await prepare(self._lease(remote, leases))
            except (GitError, OSError) as error:
                await in_thread(remove_tree, folder)
                workdir = await prepare(Clone(folder / "clone", remote))
                workdir.notes.append(f"Used a plain clone, because the cached one failed: {error}")
                self._clones[remote.location].damaged = True
                return workdir

    def _remote_for(self, spec: TaskSpec, listed: list[str]) -> Remote | None:
        name = quoted(without_credentials(spec.repo), 200)
        if not listed:
            message = f"This node may not touch the repository {name}: add it to `repos` in the node's config"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        for location in listed:
            if (path := local_path(location)) is None or path.exists():
                return self._remote(location)
        if spec.source.bundle_artifact_id:
            return None
        message = f"The repository {name} does not exist on this node: check the path, or give a URL"
        raise AttemptFailed(FAILURE_CODE_REPOSITORY_ERROR, message)

    def _allows(self, location: str) -> bool:
        well_formed = location.isprintable() and (is_url(location) or location.startswith("/"))
        if not well_formed or not repo_allowed(self._repos, location):
            return False
        if (path := local_path(location)) is None:
            return True
        # A link must not lead out of the list, and other tasks' workdirs are never in it.
        real = f"file://{path}" if is_url(location) else str(path)
        return repo_allowed(self._real_repos, real) and not path.is_relative_to(self._root)

    def _remote(self, location: str) -> Remote:
        return Remote(location, self._config_for(location))

    def _config_for(self, *locations: str) -> RepositoryConfig:
        """The table with the longest pattern that matches, and so the most specific."""
        for pattern in sorted(self._repositories, key=len, reverse=True):
            if any(repo_allowed([pattern], location) for location in locations):
                return self._repositories[pattern]
        return RepositoryConfig()

    def _lease(self, remote: Remote, leases: AsyncExitStack) -> Clone:
        path = self._root / "clones" / folder_name(remote.location)
        clone = self._clones[remote.location] = self._clones.get(remote.location) or Clone(path, remote)
        if clone.damaged and not clone.users:
            self._disk.discard(path)
            clone = self._clones[remote.location] = Clone(path, remote)
        leases.enter_context(clone.in_use())
        leases.enter_context(self._disk.using(path))
        clone.create()
        return clone


def _keys_in_env(config: RepositoryConfig) -> list[str]:
    return [
        value for name, value in config.env.items() if is_secret_name(name) and len(value) >= SHORTEST_KEY
    ]


def folder_name(location: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9]+", "-", without_credentials(location).rstrip("/").rpartition("/")[2])[
        :40
    ]
    return f"{readable}-{hashlib.sha256(location.encode()).hexdigest()[:16]}"
