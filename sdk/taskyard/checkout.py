"""A user's repository, and pinning a task to a commit of it that nodes can get."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from taskyard.bundles import WORK_REF, new_lfs_objects, write_bundle
from taskyard.errors import invalid, not_found, not_now, quoted
from taskyard.git import Git, GitError, is_url, without_credentials
from taskyard.limits import MAX_ARTIFACT_BYTES, MIB
from taskyard.repos import repo_allowed
from taskyard.v1.node_service_pb2 import NodeOffer
from taskyard.v1.task_pb2 import Source, TaskSpec

if TYPE_CHECKING:
    from taskyard.client import AsyncClient

# The most that is uploaded when no node is known to need it.
MAX_SPECULATIVE_BYTES = 8 * MIB


@dataclass(frozen=True)
class Checkout:
    """A user's repository. Its files, index and HEAD are never written."""

    top: Path
    git_folder: Path
    bare: bool

    @classmethod
    async def around(cls, folder: Path, advice: str = "run `git init` there and commit") -> Self:
        name = quoted(str(folder), 200)
        if not folder.is_dir():
            raise not_found(f"There is no folder {name}: give the path or URL of a git repository")
        git = Git.as_user(folder)
        try:
            facts = (
                "--is-bare-repository",
                "--show-object-format",
                "--path-format=absolute",
                "--git-common-dir",
            )
            bare, algorithm, git_folder = (await git.text("rev-parse", *facts)).split("\n", 2)
            top = git_folder if bare == "true" else await git.text("rev-parse", "--show-toplevel")
        except GitError as error:
            if "not a git repository" not in error.stderr:
                raise
            raise invalid(f"{name} is not in a git repository: {advice}") from None
        if algorithm != "sha1":
            raise invalid(f"{name} uses {algorithm} object ids: Taskyard needs a SHA-1 repository")
        return cls(Path(top), Path(git_folder), bare == "true")

    @property
    def git(self) -> Git:
        return Git.as_user(self.top)

    def __str__(self) -> str:
        return quoted(str(self.top), 200)

    async def origin(self) -> tuple[str, str]:
        """The name and URL of the remote `origin`, or else of the first one. Both are "" without any."""
        if not (names := (await self.git.text("remote")).splitlines()):
            return "", ""
        name = "origin" if "origin" in names else names[0]
        url = await self.git.text("remote", "get-url", "--", name)
        return name, without_credentials(url) if is_url(url) else str((self.top / url).resolve())


async def pin(client: "AsyncClient", spec: TaskSpec) -> list[str]:
    """Fix a spec with a local repository to a commit that any of its nodes can get. Returns warnings."""
    return await pin_all(client, [spec])


async def pin_all(client: "AsyncClient", specs: Iterable[TaskSpec]) -> list[str]:
    """Like `pin`. Specs with the same repository and ref share the work and the upload."""
    groups: dict[tuple[str, str], list[TaskSpec]] = {}
    for spec in specs:
        if spec.repo and not spec.HasField("source"):
            groups.setdefault((spec.repo, spec.ref), []).append(spec)
    local = [key for key in groups if not is_url(key[0])]
    warnings = [
        "The repository's URL holds a login, which is stored with the task: give it to the node instead"
        for repo, _ in groups
        if without_credentials(repo) != repo
    ]
    nodes = [node.offer async for node in client.nodes() if node.online] if local else []
    for repo, ref in local:
        pinned = TaskSpec(repo=repo, ref=ref)
        warnings += await _pin(client, pinned, nodes)
        for spec in groups[repo, ref]:
            spec.MergeFrom(pinned)
    return list(dict.fromkeys(warnings))


async def _pin(client: "AsyncClient", spec: TaskSpec, nodes: list[NodeOffer]) -> list[str]:
    path = Path(spec.repo).expanduser()
    if not path.exists() and any(repo_allowed(node.repos, spec.repo) for node in nodes if not _is_here(node)):
        return []  # A path on another machine.
    checkout = await Checkout.around(path.absolute())
    if not (commit := await checkout.git.resolve(spec.ref or "HEAD")):
        if spec.ref:
            raise not_found(f"{checkout} has no branch, tag or commit {quoted(spec.ref)}: check the name")
        raise not_now(f"{checkout} has no commits yet: commit the files that the task should start from")
    warnings = []
    if not checkout.bare and spec.ref in ("", "HEAD") and await checkout.git.run("status", "--porcelain"):
        warnings.append(
            f"{checkout} has uncommitted changes, which the task will not see: it starts from {commit[:12]}"
        )
    spec.repo, spec.ref = str(checkout.top), commit
    spec.source.CopyFrom(await _source(client, checkout, commit, nodes))
    return warnings


async def _source(client: "AsyncClient", checkout: Checkout, commit: str, nodes: list[NodeOffer]) -> Source:
    remote, origin = await checkout.origin()
    path = str(checkout.top)
    able = [node for node in nodes if repo_allowed(node.repos, path) or repo_allowed(node.repos, origin)]
    distant = [node for node in able if not (_is_here(node) and repo_allowed(node.repos, path))]
    pushed = []
    if remote and all(repo_allowed(node.repos, origin) for node in distant):
        pushed = (await checkout.git.text("rev-parse", f"--remotes={remote}")).split()
    revisions = "".join(f"{each}\n" for each in [commit, *(f"^{sha}" for sha in pushed)]).encode()
    if pushed and not await checkout.git.run("rev-list", "--max-count=1", "--stdin", input=revisions):
        return Source(origin=origin)
    # From here on the origin is named only with a bundle: alone, it would draw nodes that lack the commit.
    if able and not distant:
        return Source()
    size = int(await checkout.git.text("rev-list", "--objects", "--disk-usage", "--stdin", input=revisions))
    if not able and size > MAX_SPECULATIVE_BYTES:
        return Source()
    if size > MAX_ARTIFACT_BYTES:
        raise invalid(
            f"The commits of {checkout} that the nodes lack are over {MAX_ARTIFACT_BYTES // MIB} MiB: "
            "push them to a remote that is in the nodes' `repos`"
        )
    with TemporaryDirectory(prefix="taskyard-") as scratch:
        bundle = Path(scratch, "source.bundle")
        lfs = await new_lfs_objects(checkout.git, checkout.git_folder, commit, pushed)
        await write_bundle(bundle, checkout.git_folder, {WORK_REF: commit}, pushed, lfs)
        return Source(origin=origin, bundle_artifact_id=(await client.upload(bundle)).id)


def _is_here(node: NodeOffer) -> bool:
    return node.name == socket.gethostname()
