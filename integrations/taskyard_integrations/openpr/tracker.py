"""A bot's AI tasks as jobs.

A dispatch only says that it is time to look. What runs is what OpenPR lists as `processing`, so a
replayed dispatch starts nothing, and one that was acknowledged just before a crash is not lost.
"""

import asyncio
from dataclasses import dataclass
from itertools import count
from typing import Any

import structlog

from taskyard import AsyncClient
from taskyard._support.protojson import to_dict
from taskyard.errors import Code, TaskyardError
from taskyard.redaction import guesser
from taskyard.v1.task_pb2 import TASK_STATUS_CANCELLED, Task, TaskSpec
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_integrations.bridge import reports
from taskyard_integrations.bridge.http import Secret, base_url, wait_for_event
from taskyard_integrations.contract import ITEM_LABEL, SOURCE_LABEL, WITHDRAWN, Declined, Tracker, Work
from taskyard_integrations.openpr import prompts
from taskyard_integrations.openpr.api import PREFIX, Api, segment
from taskyard_integrations.openpr.prompts import AiJob
from taskyard_integrations.openpr.receiver import Receiver

log = structlog.get_logger()

_PAGE_SIZE = 100
_FINAL = (Code.NOT_FOUND, Code.PERMISSION_DENIED, Code.INVALID_ARGUMENT)


@dataclass(frozen=True)
class Settings:
    url: str
    project: str
    bot: str
    token: Secret
    secret: Secret
    listen: str
    poll: float
    timeout: float


class OpenPr(Tracker[AiJob]):
    def __init__(self, client: AsyncClient, settings: Settings) -> None:
        self._project, self._bot = settings.project.strip().lower(), settings.bot.strip().lower()
        self.source = f"openpr:{self._project}/{self._bot}"
        self._client, self._poll = client, settings.poll
        self._api = Api(base_url(settings.url).removesuffix(PREFIX), settings.token, settings.timeout)
        self._changed, self._shortest_reason = asyncio.Event(), 1
        self._receiver = Receiver(settings.listen, settings.secret, self._accept)

    def _accept(self, dispatch: dict[str, Any]) -> bool:
        self._changed.set()
        return (dispatch.get("project_id"), dispatch.get("ai_participant_id")) == (self._project, self._bot)

    async def open(self) -> None:
        await self._processing()
        path = f"/projects/{segment(self._project)}/ai-participants/{segment(self._bot)}"
        try:
            self._shortest_reason = max(int((await self._api.get(path))["reason_min_length"]), 1)
        except TaskyardError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            log.warning("no participant", cause="--bot is not an AI participant here, so it cannot vote")

    async def listen(self) -> None:
        await self._receiver.serve()

    async def wait_for_change(self) -> None:
        await wait_for_event(self._changed, self._poll)

    async def scan(self) -> list[AiJob]:
        rows = await self._processing()
        if len(rows) >= _PAGE_SIZE:
            rows |= await self._processing()  # A task that ends between two pages hides one from a pass.
        ours = (row for row in rows.values() if row["ai_participant_id"] == self._bot)
        ordered = sorted(ours, key=lambda row: (-row["priority"], row["created_at"]))
        return [AiJob(f"{row['id']}#{row['attempts']}", row["id"], row) for row in ordered]

    async def _processing(self) -> dict[str, Any]:
        rows: dict[str, Any] = {}
        path = f"/projects/{segment(self._project)}/ai/tasks"
        for number in count(1):
            page = await self._api.get(path, status="processing", page=number, per_page=_PAGE_SIZE)
            rows |= {row["id"]: row for row in page["items"]}
            if number >= page["total_pages"]:
                break
        return rows

    async def claim(self, job: AiJob) -> Work:
        # OpenPR retries every failure, which must not undo a person's cancellation or rejection.
        labels = {SOURCE_LABEL: self.source, ITEM_LABEL: job.item}
        async for task in self._client.list_tasks(
            TaskFilter(labels=labels, statuses=[TASK_STATUS_CANCELLED])
        ):
            if not task.failure.message.endswith(WITHDRAWN):
                raise Declined(reports.cause(task))
        try:
            return Work(await prompts.prompt(self._api, job))
        except TaskyardError as error:
            if error.code in _FINAL:
                raise Declined(f"The task's subject cannot be read. {error.message}") from None
            raise

    def adjust(self, job: AiJob, spec: TaskSpec) -> None:
        spec.max_attempts = spec.max_attempts or 1  # OpenPR has attempts of its own.
        if job.kind in (prompts.VOTE, prompts.REVIEW):
            del spec.verify[:]
        if job.kind == prompts.VOTE:
            spec.output_schema = prompts.vote_schema(self._shortest_reason)

    async def report(self, job: AiJob, task: Task) -> None:
        step = f"{reports.status_line(task)} {reports.hold_reason(task)}".strip()
        await self._callback(job, "progress", {"step": step, "taskyard_task_id": task.id})

    async def finish(self, job: AiJob, task: Task) -> None:
        # A callback names no attempt, and a repeated `fail` uses up another, so check that this one is open.
        if not any(each.key == job.key for each in await self.scan()):
            return
        failure = await self._answer(job, task) if reports.completed(task) else reports.cause(task)
        if failure:
            body = {"error_message": failure, "payload": {"taskyard_task_id": task.id}}
            await self._callback(job, "fail", body)
        else:
            guesser.message(task.result)  # OpenPR shows it to the project's members.
            result = to_dict(task.result, zeros=False)
            await self._callback(job, "complete", {**result, "taskyard_task_id": task.id})
        self._changed.set()

    async def _answer(self, job: AiJob, task: Task) -> str:
        """Cast the vote or post the reply. Gives the cause if OpenPR refuses it for good."""
        try:
            if job.kind == prompts.VOTE:
                vote = to_dict(task.result.data)
                if not (isinstance(vote, dict) and vote.get("choice") in prompts.CHOICES):
                    return "The executor gave no vote: use one that can answer to a schema"
                reason = guesser.text(str(vote.get("reason", "")))
                ballot = {"choice": vote["choice"], "reason": reports.neutralised(reason)}
                await self._api.post(f"/proposals/{job.proposal}/votes", ballot)
            elif job.kind == prompts.COMMENT and job.issue:
                await self._reply(job, task)
        except TaskyardError as error:
            if error.code in _FINAL:
                return error.message
            if error.code is not Code.ALREADY_EXISTS:  # The vote of a try whose answer was lost.
                raise
        return ""

    async def _reply(self, job: AiJob, task: Task) -> None:
        path, signature = f"/issues/{job.issue}/comments", f"Taskyard task `{task.id}`"
        comments = (await self._api.get(path))["items"]
        if not any(each["author_id"] == self._bot and each["body"].endswith(signature) for each in comments):
            verdict = reports.verdict(task) if task.result.files_changed else ""
            parts = filter(None, [reports.fenced(task.result.output), verdict, signature])
            await self._api.post(path, {"content": "\n\n".join(parts)})

    async def _callback(self, job: AiJob, verb: str, body: dict[str, Any]) -> None:
        await self._api.post(f"/ai/callbacks/task/{segment(job.item)}/{verb}", _without_nul(body))


def _without_nul(value: Any) -> Any:
    """OpenPR keeps these in PostgreSQL's jsonb, which would refuse the callback for ever."""
    if isinstance(value, dict):
        return {_without_nul(key): _without_nul(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_nul(each) for each in value]
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
