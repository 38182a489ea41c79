"""Labelled issues as jobs. The label is the request, and taking it off is the last step of the answer."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard.errors import Code, TaskyardError, not_found, quoted
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Task, TaskSpec
from taskyard_common.pull_requests import NO_BRIDGE
from taskyard_integrations.bridge.lease import Lease
from taskyard_integrations.bridge.reports import completed
from taskyard_integrations.contract import BridgeContext, Declined, Tracker, Work
from taskyard_integrations.forge import questions, texts
from taskyard_integrations.forge.branches import Branches
from taskyard_integrations.forge.case import Site
from taskyard_integrations.forge.conversation import Conversation, marker, unless_refused
from taskyard_integrations.forge.follower import Follower
from taskyard_integrations.forge.interface import Forge, IssueJob
from taskyard_integrations.forge.markdown import visible
from taskyard_integrations.forge.settings import Settings

_STATUS = "status"


class ForgeTracker(Tracker[IssueJob]):
    """Beside the issues, it follows the repository's pull requests."""

    def __init__(self, context: BridgeContext, forge: Forge, settings: Settings) -> None:
        self._client, self._forge, self._settings = context.client, forge, settings
        context.template.repo = context.template.repo or settings.clone_url
        self._template, self._base = context.template, context.template.ref
        self.source = f"{forge.name}:{settings.address}:{next(iter(settings.labels))}".lower()
        self.lease = Lease(self._client, self.source, settings.poll).run
        # By issue, its status comment's id and text, and its task while that waits for an answer.
        self._comments: dict[int, tuple[int, str]] = {}
        self._asking: dict[int, Task] = {}
        self._relaying = asyncio.Lock()

    async def open(self) -> None:
        settings, forge = self._settings, self._forge
        try:
            self._repository = await forge.open()
        except TaskyardError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            raise not_found(
                f"{forge.name} shows this token no {settings.repository}: check the name and the token"
            ) from None
        self._base = self._base or self._repository.default_branch
        if not await forge.has_branch(self._base):
            raise not_found(
                f"{settings.repository} has no branch {quoted(self._base)}: check --ref, or push it"
            )
        repo = self._template.repo
        own = str(Path(repo).expanduser().resolve()) if ":" not in repo else repo
        urls = [settings.clone_url, *self._repository.urls, own, settings.push_url]
        self._pulls = Lease(self._client, f"pulls:{settings.address}", settings.poll, urls)
        await self._pulls.renew()  # So that `taskyard pr` finds it from the moment that it is up.

    async def listen(self) -> None:
        with TemporaryDirectory(prefix="taskyard-bridge-") as scratch:
            branches = Branches(self._client, self._forge, self._settings, Path(scratch))
            site = Site(self._client, self._pulls.id, self._forge, self._repository, branches, self._settings)
            await self._pulls.run(lambda: Follower(site, self._pulls).run())

    async def wait_for_change(self) -> None:
        await asyncio.sleep(max(self._settings.poll, self._forge.poll_interval()))

    async def scan(self) -> list[IssueJob]:
        jobs = await self._forge.issues.scan()
        for job in jobs:
            await self._relay_question(job.number)
        return jobs

    async def claim(self, job: IssueJob) -> Work:
        if not (job.labeller and await self._forge.may_write(job.labeller)):
            raise Declined("The label must be added by a person with write access to this repository.")
        if job.edited:
            raise Declined("The issue was edited after it was labelled. Read it, then add the label again.")
        return Work(f"{job.title}\n\n{visible(job.body)}".strip(), job.pipeline)

    def adjust(self, job: IssueJob, spec: TaskSpec) -> None:
        spec.ref, spec.pull_request = self._base, False  # `finish` asks for it, with the issue's title.

    async def report(self, job: IssueJob, task: Task) -> None:
        await self._comment(job.number, texts.status(task))
        self._asking.pop(job.number, None)
        if task.question.id:
            self._asking[job.number] = task
            await self._relay_question(job.number)

    async def _relay_question(self, issue: int) -> None:
        async with self._relaying:
            if task := self._asking.get(issue):
                await questions.relay(self._client, await self._conversation(issue), task)

    async def finish(self, job: IssueJob, task: Task) -> None:
        issues = self._forge.issues
        self._asking.pop(job.number, None)
        if await issues.current(job):
            changed = completed(task) and task.result.commit_sha != task.result.base_sha
            closing = await self._deliver(job, task) if changed else texts.outcome(task)
            self._comments.pop(job.number, None)  # A last look, for repeats.
            await self._comment(job.number, closing)
            # A label that was added again meanwhile is a new request, and stays.
            now = await issues.current(job)
            for label in now.labels if now else ():
                await issues.unlabel(job, label)
        self._comments.pop(job.number, None)

    async def withdrawn(self, item: str, task: Task) -> None:
        self._asking.pop(int(item), None)
        try:
            if await self._find_comment(int(item)):
                await self._comment(int(item), texts.outcome(task))
        except TaskyardError as error:
            if error.code is not Code.NOT_FOUND:  # The issue was deleted.
                raise
        self._comments.pop(int(item), None)

    async def _deliver(self, job: IssueJob, task: Task) -> str:
        """Have the pull request opened, and give the closing comment."""
        if not (await self._client.get(task.id)).pull_request.state:
            title = f"Issue {job.number}" if job.edited else texts.title(job.title)
            try:
                await self._client.open_pull_request(task.id, into=self._base, title=title)
            except TaskyardError as error:
                if error.code is not Code.FAILED_PRECONDITION or error.reason == NO_BRIDGE:
                    raise
                return texts.undelivered(task, error.message)
        while (
            pull := (await self._client.get(task.id)).pull_request
        ).state == tasks.PULL_REQUEST_STATE_REQUESTED:
            await asyncio.sleep(min(self._settings.poll, 1))
        if pull.number:
            return texts.opened(task, pull.number)
        return texts.undelivered(task, pull.problem) if pull.problem else texts.outcome(task)

    async def _conversation(self, issue: int) -> Conversation:
        talk = Conversation(self._forge, self._repository.login, issue, await self._forge.comments(issue))
        await talk.delete_repeats()
        if found := talk.find(_STATUS):
            self._comments[issue] = found.id, found.body
        return talk

    async def _find_comment(self, issue: int) -> tuple[int, str] | None:
        if issue not in self._comments:
            await self._conversation(issue)
        return self._comments.get(issue)

    async def _comment(self, issue: int, text: str) -> None:
        found, body = await self._find_comment(issue), f"{marker(_STATUS)}\n\n{text}"
        if found and found[1] == body:
            return
        self._comments.pop(issue, None)  # If the answer is lost, look again before writing.
        if id := await unless_refused(self._write(issue, found[0] if found else 0, body)):
            self._comments[issue] = id, body

    async def _write(self, issue: int, id: int, body: str) -> int:
        if not id:
            return await self._forge.comment(issue, body)
        await self._forge.edit_comment(id, body)
        return id
