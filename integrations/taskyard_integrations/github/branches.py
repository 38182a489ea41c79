"""Pushing a task's commit to a branch of its own, from a scratch repository."""

from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard import AsyncClient
from taskyard._git.bundles import read_header, unpack_bundle
from taskyard._git.command import Git, create_git_folder, is_sha
from taskyard.errors import invalid
from taskyard.v1.task_pb2 import Task
from taskyard_integrations.bridge.http import Secret
from taskyard_integrations.bridge.reports import has_reference, neutralised

_AUTHORSHIP = {
    "GIT_AUTHOR_NAME": "%an",
    "GIT_AUTHOR_EMAIL": "%ae",
    "GIT_AUTHOR_DATE": "%aI",
    "GIT_COMMITTER_NAME": "%cn",
    "GIT_COMMITTER_EMAIL": "%ce",
    "GIT_COMMITTER_DATE": "%cI",
}


class Branches:
    def __init__(self, client: AsyncClient, url: str, token: Secret, allow_workflows: bool) -> None:
        self._client, self._url, self._token = client, url, token
        self._allow_workflows = allow_workflows

    async def push(self, task: Task, branch: str) -> str:
        """The commit that was pushed. It is the same at each call, and is never forced."""
        base, commit = task.result.line.start_sha or task.result.base_sha, task.result.commit_sha
        if not (is_sha(base) and is_sha(commit) and task.result.bundle_artifact_id):
            raise invalid("The task's result holds no commit to push")
        with TemporaryDirectory(prefix="taskyard-") as scratch:
            folder, bundle = Path(scratch, "git"), Path(scratch, "result.bundle")
            create_git_folder(folder)
            git = self._git(folder)
            await self._client.download(task.result.bundle_artifact_id, bundle)
            needed = {base, *read_header(bundle).prerequisites}
            await git.run("fetch", "--quiet", "--no-tags", "--depth=1", "--", self._url, *needed)
            lfs_objects = await unpack_bundle(git, folder, bundle)
            workflows = await git.run(
                "diff-tree", "-r", "--name-only", base, commit, "--", ".github/workflows"
            )
            if workflows and not self._allow_workflows:
                raise invalid(
                    "The commit changes a workflow, which would run with the repository's secrets: "
                    "review and push it yourself, or start the bridge with --allow-workflows"
                )
            commit = await _reworded(git, base, commit)
            if lfs_objects:
                await git.run("lfs", "push", "--object-id", self._url, *lfs_objects)
            await git.run("push", "--porcelain", "--", self._url, f"{commit}:refs/heads/{branch}")
        return commit

    def _git(self, folder: Path) -> Git:
        git = Git.as_user(folder).with_env(GIT_DIR=folder)
        if not self._url.startswith(("https://", "http://")):
            return git
        return git.with_token("x-access-token", self._token.read(), self._url)


async def _reworded(git: Git, base: str, commit: str) -> str:
    """Agents write commit messages, where "Fixes #7" closes an issue. Such work is squashed, neutralised."""
    log = ("log", "--no-show-signature")
    messages = (await git.run(*log, "--reverse", "--format=%B", f"{base}..{commit}")).decode(errors="replace")
    if not has_reference(messages):
        return commit
    values = await git.text(*log, "-1", "--format=" + "%x00".join(_AUTHORSHIP.values()), commit)
    git = git.with_env(**dict(zip(_AUTHORSHIP, values.split("\0"), strict=True)))
    arguments = ("--no-gpg-sign", "-p", base, f"{commit}^{{tree}}")
    return await git.text("commit-tree", *arguments, input=neutralised(messages).strip().encode() + b"\n")
