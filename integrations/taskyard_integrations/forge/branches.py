"""The bridge's copy of the repository, from which it pushes. It is a cache, and runs none of the work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard import AsyncClient
from taskyard._git.bundles import read_header, unpack_bundle, write_bundle
from taskyard._git.command import Git, GitError, create_git_folder, is_sha, is_url
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import Task
from taskyard_integrations.bridge.lease import require_lease
from taskyard_integrations.bridge.reports import has_reference, neutralised
from taskyard_integrations.forge.interface import Forge
from taskyard_integrations.forge.settings import Settings

_AUTHORSHIP = {
    "GIT_AUTHOR_NAME": "%an",
    "GIT_AUTHOR_EMAIL": "%ae",
    "GIT_AUTHOR_DATE": "%aI",
    "GIT_COMMITTER_NAME": "%cn",
    "GIT_COMMITTER_EMAIL": "%ce",
    "GIT_COMMITTER_DATE": "%cI",
}
_NO_SUCH_COMMIT = ("not our ref", "unadvertised object", "couldn't find remote ref")
_LOST_RACE = (b"cannot lock ref", b"failed to update ref", b"incorrect old value")


class Refused(Exception):
    """Trying again would not help. The message has the cause and the remedy."""


@dataclass(frozen=True)
class Tips:
    base: str
    # Empty if the pull request's branch does not exist.
    head: str

    @property
    def known(self) -> list[str]:
        return [each for each in (self.base, self.head) if each]


@dataclass(frozen=True)
class Work:
    """A task's commit, as it would be pushed."""

    commit: str
    lfs_objects: Sequence[str]


class Branches:
    def __init__(self, client: AsyncClient, forge: Forge, settings: Settings, scratch: Path) -> None:
        self._client, self._forge, self._settings, self._url = client, forge, settings, settings.push_url
        self._scratch, self._folder = scratch, scratch / "git"
        create_git_folder(self._folder, config="bare = true\n[gc]\nauto = 0\n[maintenance]\nauto = false\n")
        self._git = Git.as_user(self._folder).with_env(GIT_DIR=self._folder)

    async def _remote(self) -> Git:
        if not self._url.startswith(("https://", "http://")):
            return self._git
        return self._git.with_token("x-access-token", await self._forge.git_token(), self._url)

    async def tips(self, base: str, branch: str) -> Tips:
        """As git has them. A forge's API lags behind a push."""
        git, names = await self._remote(), [f"refs/heads/{base}", f"refs/heads/{branch}"]
        rows = (
            row.split("\t") for row in (await git.text("ls-remote", "--", self._url, *names)).splitlines()
        )
        found = {name: sha for sha, name in rows if name in names}
        if names[0] not in found:
            raise Refused(
                f"{self._forge.name} has no branch {quoted(base)} to merge into: "
                "push it, or name another with --into"
            )
        present = await git.present(found.values())
        if lacking := [f"+{sha}:refs/seen/{sha}" for sha in found.values() if sha not in present]:
            await git.run("fetch", "--quiet", "--no-tags", "--", self._url, *lacking)
        return Tips(found[names[0]], found.get(names[1], ""))

    async def has(self, tip: str, commit: str) -> bool:
        """Whether a tip has a commit. One that has been forced away may be unknown here."""
        if not tip or tip == commit:
            return tip == commit
        return len(await self._git.present([tip, commit])) == 2 and await self._git.is_ancestor(commit, tip)

    async def fork_point(self, tips: Tips) -> str:
        return await self._git.text("merge-base", tips.base, tips.head, ok=(0, 1)) or tips.base

    async def adds_nothing(self, base: str, commit: str) -> bool:
        fork = await self.fork_point(Tips(base, commit))
        return not await self._git.run("diff-tree", "--name-only", fork, commit)

    async def conflicts(self, tips: Tips) -> bool:
        options = ("--write-tree", "--name-only", "--no-messages", "-z", "--allow-unrelated-histories")
        return len(await self._git.fields("merge-tree", *options, tips.base, tips.head, ok=(0, 1))) > 1

    async def work_of(self, task: Task, tips: Tips) -> Work:
        """The same at each call."""
        result = task.result
        start, commit = result.line.start_sha or result.base_sha, result.commit_sha
        if not (is_sha(start) and is_sha(commit)):
            raise Refused("The task's result holds no commit to push")
        lfs_objects: list[str] = []
        if result.bundle_artifact_id:
            with TemporaryDirectory(dir=self._scratch) as scratch:
                await self._client.download(result.bundle_artifact_id, bundle := Path(scratch, "work.bundle"))
                await self._fetch({start, *read_header(bundle).prerequisites})
                lfs_objects = await unpack_bundle(self._git, self._folder, bundle)
        else:
            await self._fetch({start, commit})
        return Work(await self._reworded(commit, [start, *tips.known]), lfs_objects)

    async def _fetch(self, commits: set[str]) -> None:
        if not (lacking := sorted(commits - await self._git.present(commits))):
            return
        try:
            await (await self._remote()).run("fetch", "--quiet", "--no-tags", "--", self._url, *lacking)
        except GitError as error:
            if not any(each in error.stderr for each in _NO_SUCH_COMMIT):
                raise
            raise Refused(
                f"The work starts from the commit {lacking[0][:12]}, which {self._forge.name} lacks: "
                "push that first"
            ) from None

    async def _reworded(self, commit: str, known: list[str]) -> str:
        """Agents write commit messages, where "Fixes #7" closes an issue. Such commits are made anew."""
        git, copies = self._git, dict[str, str]()
        form = "--format=" + "%x00".join(["%H", "%P", "%B", *_AUTHORSHIP.values()])
        order = ("--no-show-signature", "--reverse", "--topo-order", "-z")
        fields, size = await git.fields("log", *order, form, commit, "--not", *known), 3 + len(_AUTHORSHIP)
        for start in range(0, len(fields), size):
            sha, parents, message, *authorship = fields[start : start + size]
            if has_reference(message) or copies.keys() & parents.split():
                options = [word for each in parents.split() for word in ("-p", copies.get(each, each))]
                copies[sha] = await git.with_env(**dict(zip(_AUTHORSHIP, authorship, strict=True))).text(
                    "commit-tree",
                    *("--no-gpg-sign", *options, f"{sha}^{{tree}}"),
                    input=neutralised(message).strip().encode(errors="replace") + b"\n",
                )
        return copies.get(commit, commit)

    async def push(self, work: Work, branch: str, tips: Tips) -> None:
        """It fails if the branch is no longer where `tips` has it."""
        git, ref = await self._remote(), f"refs/heads/{branch}"
        # For a merge, -c lists only what neither side had.
        own = ("log", "--format=", "-c", "--name-only", "--full-history", work.commit, "--not", *tips.known)
        if (
            not self._settings.allow_workflows
            and (await git.run(*own, "--", *self._forge.workflow_folders)).strip()
        ):
            raise Refused(
                "The commit changes a workflow, which would run with the repository's secrets: "
                "review and push it yourself, or start the bridge with --allow-workflows"
            )
        if work.lfs_objects:
            await git.run("lfs", "push", "--object-id", self._url, *work.lfs_objects)
        require_lease()
        try:
            lease = f"--force-with-lease={ref}:{tips.head}"
            await git.run("push", "--porcelain", lease, "--", self._url, f"{work.commit}:{ref}")
        except GitError as error:
            if b"[remote rejected]" not in error.stdout or any(each in error.stdout for each in _LOST_RACE):
                raise
            raise Refused(f"{error.message}\n{error.stdout.decode(errors='replace')}".strip()) from None

    async def upload_for(self, first: Task, commits: Sequence[str]) -> str:
        """A node that works on a local repository cannot fetch from the forge, and gets a bundle."""
        if is_url(first.spec.repo):
            return ""
        with TemporaryDirectory(dir=self._scratch) as scratch:
            bundle, known = (
                Path(scratch, "branch.bundle"),
                [first.result.line.start_sha or first.result.base_sha],
            )
            if first.spec.source.bundle_artifact_id:  # Then the node may lack the start too.
                await self._client.download(first.spec.source.bundle_artifact_id, bundle)
                known = read_header(bundle).prerequisites
            refs = {f"refs/taskyard/source-{sha}": sha for sha in commits}
            if not await write_bundle(bundle, self._folder, refs, await self._git.present(known)):
                return ""
            return (await self._client.upload(bundle)).id
