"""Labelled issues as jobs. The label is the request, and taking it off is the last step of the answer."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass
from urllib.parse import quote

from taskyard import AsyncClient
from taskyard._git.command import GitError
from taskyard.errors import Code, TaskyardError, invalid, not_found, quoted
from taskyard.v1.task_pb2 import Task, TaskSpec
from taskyard_integrations.bridge.http import Secret, base_url
from taskyard_integrations.bridge.reports import clipped, completed, neutralised
from taskyard_integrations.contract import Declined, Tracker, Work
from taskyard_integrations.github import texts
from taskyard_integrations.github.api import Api
from taskyard_integrations.github.branches import Branches
from taskyard_integrations.github.issues import IssueJob, Issues, visible

_PUSH_TRIES = 10


@dataclass(frozen=True)
class Settings:
    url: str
    repository: str
    token: Secret
    label: str
    pipeline_label: str
    push_url: str
    allow_workflows: bool
    poll: float
    timeout: float
    write_pause: float


class GitHub(Tracker[IssueJob]):
    def __init__(self, client: AsyncClient, settings: Settings, template: TaskSpec) -> None:
        url, repository = base_url(settings.url), settings.repository.removesuffix(".git")
        if not re.fullmatch(r"[\w-]{1,39}/(?!\.+$)[\w.-]{1,100}", repository, re.ASCII):
            raise invalid(f"{quoted(repository)} is not a repository: write it as OWNER/NAME")
        labels = {settings.label: False, settings.pipeline_label: True}
        if len({name.casefold() for name in labels if name.strip() and "," not in name}) < 2:
            raise invalid("The two labels will not do: give each a name of its own, without commas")
        clone_url = f"{url}/{repository}.git"
        template.repo = template.repo or clone_url
        self.source = f"github:{url.partition('://')[2]}/{repository}:{settings.label}".lower()
        self._settings, self._base = settings, template.ref
        self._repository, self._path = repository, f"/repos/{repository}"
        self._api = Api(url, settings.token, settings.timeout, settings.write_pause)
        self._issues = Issues(self._api, repository, labels)
        push_url = settings.push_url or clone_url
        self._branches = Branches(client, push_url, settings.token, settings.allow_workflows)
        self._comments: dict[int, tuple[int, str]] = {}
        self._failed_pushes: Counter[str] = Counter()

    async def open(self) -> None:
        try:
            repository = await self._api.call("GET", self._path)
            self._base = self._base or repository["default_branch"]
            await self._api.call("GET", f"{self._path}/branches/{quote(self._base)}")
        except TaskyardError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            thing = (
                f"{self._repository} with a branch {quoted(self._base)}" if self._base else self._repository
            )
            raise not_found(f"GitHub shows this token no {thing}: check the name and the token") from None
        self._owner, self._issues.repository_id = repository["owner"]["login"], repository["node_id"]
        self._login = (await self._api.query("query { viewer { login } }"))["viewer"]["login"]

    async def wait_for_change(self) -> None:
        await asyncio.sleep(max(self._settings.poll, self._api.poll_interval))

    async def scan(self) -> list[IssueJob]:
        return await self._issues.scan()

    async def claim(self, job: IssueJob) -> Work:
        if not await self._may_write(job.labeller):
            raise Declined("The label must be added by a person with write access to this repository.")
        if job.edited:
            raise Declined("The issue was edited after it was labelled. Read it, then add the label again.")
        return Work(f"{job.title}\n\n{visible(job.body)}".strip(), job.pipeline)

    def adjust(self, job: IssueJob, spec: TaskSpec) -> None:
        spec.ref = self._base

    async def _may_write(self, login: str) -> bool:
        if not login:
            return False
        try:
            access = await self._api.call("GET", f"{self._path}/collaborators/{quote(login)}/permission")
        except TaskyardError as error:
            if error.code is Code.NOT_FOUND:
                return False
            raise
        return access["permission"] in ("admin", "write")  # Maintain reads as write, and triage as read.

    async def report(self, job: IssueJob, task: Task) -> None:
        await self._comment(job.number, texts.status(task))

    async def finish(self, job: IssueJob, task: Task) -> None:
        if await self._issues.current(job):
            changed = completed(task) and task.result.commit_sha != task.result.base_sha
            await self._comment(
                job.number, await self._deliver(job, task) if changed else texts.outcome(task)
            )
            # A label that was added again meanwhile is a new request, and stays.
            now = await self._issues.current(job)
            for label in now.labels if now else ():
                await self._api.call("DELETE", f"{self._path}/issues/{job.number}/labels/{quote(label, '')}")
        self._comments.pop(job.number, None)

    async def withdrawn(self, item: str, task: Task) -> None:
        try:
            if await self._find_comment(int(item)):
                await self._comment(int(item), texts.outcome(task))
        except TaskyardError as error:
            if error.code is not Code.NOT_FOUND:  # The issue was deleted.
                raise
        self._comments.pop(int(item), None)

    async def _deliver(self, job: IssueJob, task: Task) -> str:
        """Push and open the pull request, and give the closing comment. A transient error is raised."""
        branch = f"taskyard/issue-{job.number}-{task.id[:8]}"
        pulls = await self._api.pages(f"{self._path}/pulls", state="all", head=f"{self._owner}:{branch}")
        try:
            if not pulls:
                request = {
                    "title": clipped(neutralised(job.title), 200)
                    if not job.edited
                    else f"Issue {job.number}",
                    "head": branch,
                    "base": self._base,
                    "body": texts.pull_request(task, job.number, await self._branches.push(task, branch)),
                }
                pulls = [await self._api.call("POST", f"{self._path}/pulls", json=request)]
        except GitError as error:
            self._failed_pushes[task.id] += 1
            if b"rejected]" not in error.stdout and self._failed_pushes[task.id] < _PUSH_TRIES:
                raise
            return texts.undelivered(task, f"{error.message}\n{error.stdout.decode(errors='replace')}")
        except TaskyardError as error:
            if error.code in (Code.UNAVAILABLE, Code.UNAUTHENTICATED) or "already exists" in error.message:
                raise
            return texts.undelivered(task, error.message)
        self._failed_pushes.pop(task.id, None)
        return texts.opened(task, pulls[0]["number"])

    async def _find_comment(self, issue: int) -> tuple[int, str] | None:
        """Anyone can copy the status comment's marker, so the author must be this bridge's user too."""
        if issue not in self._comments:
            for comment in await self._api.pages(f"{self._path}/issues/{issue}/comments"):
                author = (comment["user"] or {}).get("login", "")
                own = author.removesuffix("[bot]") == self._login.removesuffix("[bot]")
                if own and comment["body"].startswith(texts.MARKER):
                    self._comments.setdefault(issue, (comment["id"], comment["body"]))
        return self._comments.get(issue)

    async def _comment(self, issue: int, body: str) -> None:
        found = await self._find_comment(issue)
        if found and found[1] == body:
            return
        self._comments.pop(issue, None)  # If the answer is lost, look again before writing.
        method, path = ("PATCH", f"comments/{found[0]}") if found else ("POST", f"{issue}/comments")
        comment = await self._api.call(method, f"{self._path}/issues/{path}", json={"body": body})
        self._comments[issue] = comment["id"], body
