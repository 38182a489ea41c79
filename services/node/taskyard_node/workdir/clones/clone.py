"""The node's bare clone of a repository. Workdirs borrow its objects, and no task can write to it."""

import asyncio
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from taskyard._git.command import Git, GitError, create_git_folder, is_revision, is_sha
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.contract import AttemptFailed
from taskyard_node.workdir.clones.leftovers import leaving_nothing_unfinished
from taskyard_node.workdir.clones.local import LocalRepository
from taskyard_node.workdir.clones.remote import Remote, local_path

_HEADS_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_WANTED = "refs/taskyard/wanted"
_FETCH_SETTINGS = (
    ("fetch.unpackLimit", "1"),  # A pack lands whole or not at all, so a commit that is present is complete.
    ("gc.pruneExpire", "never"),  # A running task may be using a commit that was force-pushed away.
    ("gc.autoDetach", "false"),
    ("maintenance.autoDetach", "false"),
)
_REFRESH_SECONDS = 30
_PACKS_WORTH_MERGING = 50  # Git's own gc.autoPackLimit.
_NO_SUCH_REF = ("couldn't find remote ref", "not our ref", "unadvertised object", "invalid refspec")


@dataclass(frozen=True)
class Layout:
    """What a checkout needs to know of a commit."""

    commit: str
    tree: str
    gitlinks: dict[str, str]
    attributes: frozenset[bytes]
    wants_lfs: bool
    #: Whether its attributes may change a file on its way in or out, and whether in more than line endings.
    converts: bool
    transforms: bool


class Clone:
    """Without a remote it stays empty, and all commits arrive in bundles."""

    def __init__(self, path: Path, remote: Remote | None) -> None:
        self.path = path
        self.remote = remote
        self.users = 0
        self.damaged = False
        #: By commit, least recently used first. Most tasks start from the same commit as the last.
        self.layouts: dict[str, Layout] = {}
        source = local_path(remote.location) if remote else None
        self.local = LocalRepository.at(source) if source else None
        #: As of the latest fetch, by full name.
        self.refs: dict[str, str] = {}
        #: The branch that a server's HEAD names.
        self.default_branch = ""
        self._all_refs = (*_HEADS_AND_TAGS, *(["+refs/remotes/*:refs/remotes/*"] if self.local else []))
        self._refs_stamp: object = None
        self._refs_fetched_at = 0.0
        self._branch_tips: set[str] = set()
        self._failed_refresh = (0.0, "")
        self._git = Git.isolated(path).with_env(GIT_DIR=path)
        self._lock = asyncio.Lock()
        self._latest_fetch = (0.0, "")

    def create(self) -> None:
        if not self.path.exists():
            self.refs, self._refs_stamp, self._refs_fetched_at = {}, None, 0.0
            self._branch_tips.clear()
            create_git_folder(self.path)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1

    async def commit_of(self, ref: str) -> str:
        """The commit that a ref names now. A full commit id that is already here costs no fetch."""
        if ref in self._branch_tips:
            return ref
        if is_sha(ref) and (commit := await self._git.resolve(ref)):
            return commit
        if self.remote and is_revision(ref):
            asked_at = time.monotonic()
            async with self._lock:
                if commit := await self._fetch_and_resolve(ref, asked_at):
                    return commit
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK,
            f"{self.remote or 'The uploaded history'} has no branch, tag or commit {quoted(ref)}: "
            "check the name, or else create or push it",
        )

    async def fetch_lfs(self, commits: list[str]) -> None:
        if self.remote and commits:
            async with self._lock:
                with leaving_nothing_unfinished(self.path):
                    await self.remote.lfs(self.remote.git(self.path), "fetch", *commits)

    async def has(self, sha: str) -> bool:
        return bool(await self._git.present([sha]))

    async def refresh(self, since: float) -> str:
        """Fetch unless the refs are recent enough. Returns the cause if that fails."""
        if not self.remote:
            return ""
        try:
            async with self._lock:
                # Tasks must not take turns at waiting for a server that is down.
                retry_at, cause = self._failed_refresh
                if since < retry_at and self._refs_fetched_at < since:
                    return cause
                if self._refs_fetched_at < since and not (
                    self.local and self.local.refs_stamp() == self._refs_stamp
                ):
                    await self._fetch_all(limit=_REFRESH_SECONDS)
                if not self.local and f"refs/heads/{self.default_branch}" not in self.refs:
                    git = replace(self.remote.git(self.path), timeout=_REFRESH_SECONDS)
                    listing = await git.text("ls-remote", "--symref", "--", self.remote.location, "HEAD")
                    head = re.search(r"^ref: refs/heads/(\S+)\tHEAD$", listing, re.MULTILINE)
                    self.default_branch = head[1] if head else ""
        except (GitError, AttemptFailed) as error:
            if not self.local:
                self._failed_refresh = (time.monotonic() + _REFRESH_SECONDS, str(error))
            await self.list_refs()
            return "" if self._refs_stamp else str(error)
        return ""

    async def try_to_fetch(self, shas: Collection[str]) -> None:
        """Objects that no ref leads to any more."""
        async with self._lock:
            with suppress(GitError):
                await self._fetch(*shas, limit=_REFRESH_SECONDS)

    async def _fetch_and_resolve(self, ref: str, asked_at: float) -> str:
        if is_sha(ref) and (commit := await self._git.resolve(ref)):
            return commit
        by_name = is_sha(ref) or ref == "HEAD" or ref.startswith("refs/")
        started_at, fetched = self._latest_fetch
        # Tasks that queued up behind one fetch share the next.
        if fetched != ref or started_at < asked_at:
            started_at = time.monotonic()
            wanted = [f"+{ref}:{_WANTED}"] if by_name else []
            try:
                await self._fetch_all(*wanted)
            except GitError as error:
                if wanted and "promisor remote" in error.stderr:
                    await self._fetch_from_partial_clone(wanted)
                elif not any(phrase in error.stderr for phrase in _NO_SUCH_REF):
                    raise
                elif is_sha(ref):
                    # Some servers give out commits only by way of a branch.
                    await self._fetch_all()
                else:
                    return ""
            self._latest_fetch = (started_at, ref)
        commit = await self._git.resolve(_WANTED if by_name and not is_sha(ref) else ref)
        if ref == "HEAD" and commit != self.refs.get(f"refs/heads/{self.default_branch}"):
            self.default_branch = ""
        return commit

    async def _fetch_from_partial_clone(self, refspecs: list[str]) -> None:
        """Unless it is sparse, it has the files of its checked-out commit, but not older ones."""
        try:
            await self._fetch(*refspecs, depth=1)
        except GitError as error:
            if "promisor remote" not in error.stderr:
                raise
            problem = f"{self.remote} is a partial clone that lacks files of this commit"
            raise AttemptFailed(
                FAILURE_CODE_INVALID_TASK, f"{problem}: give its origin's URL as --repo"
            ) from None

    async def _fetch_all(self, *more: str, limit: float = Git.timeout) -> None:
        started_at, self._refs_stamp = time.monotonic(), self.local and self.local.refs_stamp()
        try:
            await self._fetch(*self._all_refs, *more, limit=limit)
        except BaseException as error:
            # A partial clone will fail again.
            if not (isinstance(error, GitError) and "promisor remote" in error.stderr):
                self._refs_stamp = None
            raise
        self._refs_fetched_at = started_at
        await self.list_refs()

    async def list_refs(self) -> None:
        rows = "--format=%(refname) %(objectname)"
        listing = await self._git.text("for-each-ref", rows, "refs/heads", "refs/tags", "refs/remotes")
        self.refs = dict(row.partition(" ")[::2] for row in listing.split("\n") if row)
        self._branch_tips = {sha for name, sha in self.refs.items() if name.startswith("refs/heads/")}

    async def _fetch(self, *refspecs: str, depth: int = 0, limit: float = Git.timeout) -> None:
        assert self.remote
        git = replace(self.remote.git(self.path).with_config(_FETCH_SETTINGS), timeout=limit)
        options = ["--quiet", "--prune", "--no-tags", "--update-shallow", "--no-recurse-submodules"]
        if len([*self.path.glob("objects/pack/*.pack")]) < _PACKS_WORTH_MERGING:
            options.append("--no-auto-gc")  # Saves the process that would find nothing to do.
        if depth:
            options.append(f"--depth={depth}")
        with leaving_nothing_unfinished(self.path):
            await git.run("fetch", *options, "--", self.remote.location, *refspecs)
