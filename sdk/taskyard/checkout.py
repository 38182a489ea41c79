"""A user's repository, and pinning a task to a commit of it that nodes can get."""

import asyncio
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from taskyard._git.bundles import WORK_REF, add_prerequisite, new_lfs_objects, write_bundle
from taskyard._git.command import Git, GitError, is_url, revisions, without_credentials
from taskyard._git.context import MAX_REFS, read_refs, read_submitter
from taskyard._git.repos import repo_allowed
from taskyard._git.uncommitted import commit_edits
from taskyard._support.limits import MAX_ARTIFACT_BYTES, MIB
from taskyard.attachments import local_file
from taskyard.errors import TaskyardError, failed_precondition, invalid, not_found, quoted
from taskyard.v1.git_pb2 import GitContext
from taskyard.v1.node_service_pb2 import NodeOffer
from taskyard.v1.task_pb2 import Source, TaskSpec

if TYPE_CHECKING:
    from taskyard.client import AsyncClient

# The most that is uploaded when no node is known to need it.
MAX_SPECULATIVE_BYTES = 8 * MIB
# Each task of a batch repeats them.
_REFS_IN_A_BATCH, _FEWEST_REFS = 50_000, 4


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
        return await origin_of(self.git, self.top)


async def origin_of(git: Git, top: Path) -> tuple[str, str]:
    """The name and URL of the remote `origin`, or else of the first one. Both are "" without any."""
    if not (names := (await git.text("remote")).splitlines()):
        return "", ""
    name = "origin" if "origin" in names else names[0]
    url = await git.text("remote", "get-url", "--", name)
    return name, without_credentials(url) if is_url(url) else str((top / url).resolve())


async def pin(client: "AsyncClient", spec: TaskSpec) -> list[str]:
    """Fix a spec with a local repository to a commit that any of its nodes can get. Returns warnings.

    A spec with any repository also gets what the user's git knows, such as their name.
    """
    return await pin_all(client, [spec])


async def pin_all(client: "AsyncClient", specs: Iterable[TaskSpec]) -> list[str]:
    """Like `pin`. Specs with the same repository and ref share the work and the upload."""
    groups: dict[tuple[str, str, bool], list[TaskSpec]] = {}
    for spec in specs:
        if spec.uncommitted and (not spec.repo or is_url(spec.repo)):
            raise invalid(
                "Only a repository on this machine has uncommitted edits: give its path as the repo"
            )
        if spec.repo and not spec.HasField("source"):
            groups.setdefault((spec.repo, spec.ref, spec.uncommitted), []).append(spec)
    local = [key for key in groups if not is_url(key[0])]
    warnings = [
        "The repository's URL holds a login, which is stored with the task: give it to the node instead"
        for repo, *_ in groups
        if without_credentials(repo) != repo
    ]
    nodes = [node.offer async for node in client.nodes() if node.online] if local else []
    most_refs = max(_FEWEST_REFS, min(MAX_REFS, _REFS_IN_A_BATCH // max(1, sum(map(len, groups.values())))))
    for (repo, ref, uncommitted), group in groups.items():
        pinned = TaskSpec(repo=repo, ref=ref, uncommitted=uncommitted)
        if not is_url(repo):
            files = filter(None, (local_file(each) for spec in group for each in spec.attachments))
            warnings += await _pin(client, pinned, nodes, most_refs, {each.resolve() for each in files})
        if not pinned.HasField("git") and (user := await read_submitter(Git.as_user(Path()))).ByteSize():
            pinned.git.CopyFrom(user)
        for spec in group:
            given = GitContext()
            given.CopyFrom(spec.git)
            spec.MergeFrom(pinned)
            spec.uncommitted = pinned.uncommitted
            if spec.follows:
                await _continue_line(client, spec)
            if given.ByteSize():
                spec.git.MergeFrom(given)
    return list(dict.fromkeys(warnings))


async def _continue_line(client: "AsyncClient", spec: TaskSpec) -> None:
    """A follow-up keeps the base branch of its line, even from a branch that holds that line's commits."""
    try:
        followed = await client.get(spec.follows)
    except TaskyardError:
        return  # Submitting it says what is wrong, and where in a batch.
    if spec.git.branch or followed.spec.git.branch:
        spec.git.branch = followed.spec.git.branch


async def _pin(
    client: "AsyncClient", spec: TaskSpec, nodes: list[NodeOffer], most_refs: int, attached: set[Path]
) -> list[str]:
    path = Path(spec.repo).expanduser()
    if not path.exists() and any(repo_allowed(node.repos, spec.repo) for node in nodes if not _is_here(node)):
        return []  # A path on another machine.
    checkout = await Checkout.around(path.absolute())
    git = checkout.git
    commit, (remote, origin), context = await asyncio.gather(
        git.resolve(spec.ref or "HEAD"), checkout.origin(), read_submitter(git, checkout.git_folder)
    )
    if not commit:
        if spec.ref:
            raise not_found(f"{checkout} has no branch, tag or commit {quoted(spec.ref)}: check the name")
        raise failed_precondition(
            f"{checkout} has no commits yet: commit the files that the task should start from"
        )
    refs, is_dirty = await asyncio.gather(
        read_refs(git, spec.ref, remote, most_refs), _is_dirty(checkout, spec.ref)
    )
    context.MergeFrom(refs)
    warnings: list[str] = []
    head = commit
    if spec.uncommitted:
        if checkout.bare or commit != await git.resolve("HEAD"):
            raise invalid(
                "Uncommitted edits lie on the HEAD of a working tree: leave out the ref, or the edits"
            )
        commit, warnings = await commit_edits(git, head, context.author, attached)
        spec.uncommitted = commit != head
        context.uncommitted_sha = commit * spec.uncommitted
    elif is_dirty:
        warnings.append(
            f"{checkout} has uncommitted changes, which the task will not see: it starts from {commit[:12]}. "
            "To include them, add --uncommitted"
        )
    spec.repo, spec.ref = str(checkout.top), commit
    listing = {node.machine or node.name: node.name for node in nodes if repo_allowed(node.repos, spec.repo)}
    if len(listing) > 1:
        context.home_node = listing.get(socket.gethostname(), "")
    spec.git.CopyFrom(context)
    spec.source.CopyFrom(await _source(client, checkout, spec, remote, origin, nodes))
    if spec.uncommitted and not spec.source.bundle_artifact_id:  # No ref leads a node to that commit.
        spec.source.bundle_artifact_id = await _upload(client, checkout, {WORK_REF: commit}, [head])
    return warnings


async def _is_dirty(checkout: Checkout, ref: str) -> bool:
    return not checkout.bare and ref in ("", "HEAD") and bool(await checkout.git.run("status", "--porcelain"))


async def _source(
    client: "AsyncClient",
    checkout: Checkout,
    spec: TaskSpec,
    remote: str,
    origin: str,
    nodes: list[NodeOffer],
) -> Source:
    git, path, commit = checkout.git, spec.repo, spec.ref
    able = [node for node in nodes if repo_allowed(node.repos, path) or repo_allowed(node.repos, origin)]
    distant = [node for node in able if not (_is_here(node) and repo_allowed(node.repos, path))]
    pushed = []
    if remote and all(repo_allowed(node.repos, origin) for node in distant):
        pushed = (await git.text("rev-parse", f"--remotes={remote}")).split()
    is_pushed = pushed and not await _lacks(git, [commit], pushed)
    # The origin is named only if it has the commit, or with a bundle: else it would draw nodes that lack it.
    bare = Source(origin=origin) if is_pushed else Source(remote=origin)
    if able and not distant:
        return bare
    size = 0 if is_pushed else await _size(git, [commit], pushed)
    if not able and size > MAX_SPECULATIVE_BYTES:
        return bare
    if size > MAX_ARTIFACT_BYTES:
        raise invalid(
            f"The commits of {checkout} that the nodes lack are over {MAX_ARTIFACT_BYTES // MIB} MiB: "
            "push them to a remote that is in the nodes' `repos`"
        )
    others = await _unpushed_refs(git, spec.git, [commit, *pushed])
    if is_pushed and not others:
        return bare
    refs = {WORK_REF: commit, **{f"refs/taskyard/refs/{sha}": sha for sha in others}}
    return Source(
        origin=origin, bundle_artifact_id=await _upload(client, checkout, refs, pushed, bool(is_pushed))
    )


async def _upload(
    client: "AsyncClient", checkout: Checkout, refs: dict[str, str], known: list[str], is_pushed: bool = False
) -> str:
    with TemporaryDirectory(prefix="taskyard-") as scratch:
        bundle = Path(scratch, "source.bundle")
        lfs = await new_lfs_objects(checkout.git, checkout.git_folder, refs[WORK_REF], known)
        await write_bundle(bundle, checkout.git_folder, refs, known, lfs)
        if is_pushed:
            add_prerequisite(bundle, refs[WORK_REF])
        return (await client.upload(bundle)).id


async def _unpushed_refs(git: Git, context: GitContext, known: list[str]) -> set[str]:
    """The commits of the refs that a task should see and the node could not get, as far as they are small."""
    base = {
        f"refs/heads/{name}"
        for name in (context.branch, context.default_branch or "main", context.default_branch or "master")
    }
    for spaces in (("refs/tags/", "refs/remotes/"), ("refs/tags/",), ()):
        wanted = (each for each in context.refs if each.name in base or each.name.startswith(spaces))
        tips = {each.commit_sha or each.sha for each in wanted}
        if await _size(git, tips, known) <= MAX_SPECULATIVE_BYTES and await _is_whole(git, tips, known):
            return tips & set((await git.text("rev-list", "--stdin", input=revisions(tips, known))).split())
    return set()


async def _is_whole(git: Git, tips: Iterable[str], known: Iterable[str]) -> bool:
    options = ("--objects", "--quiet", "--missing=print", "--stdin")
    return not await git.run("rev-list", *options, input=revisions(tips, known))


async def _lacks(git: Git, tips: Iterable[str], known: Iterable[str]) -> bool:
    return bool(await git.run("rev-list", "--max-count=1", "--stdin", input=revisions(tips, known)))


async def _size(git: Git, tips: Iterable[str], known: Iterable[str]) -> int:
    # A partial clone would otherwise download what it lacks, only to measure it.
    options = ("--objects", "--disk-usage", "--missing=allow-promisor", "--stdin")
    return int(await git.text("rev-list", *options, input=revisions(tips, known)))


def _is_here(node: NodeOffer) -> bool:
    return node.name == socket.gethostname()
