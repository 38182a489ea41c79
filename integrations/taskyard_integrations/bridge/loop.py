"""The loop of every bridge: watch, claim, submit through the guard with an idempotency key, write back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Generic

import structlog

from taskyard import AsyncClient
from taskyard._support.concurrency import until_first_ends
from taskyard._support.enums import UNFINISHED
from taskyard.checkout import pin
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from taskyard.v1.task_pb2 import Task, TaskSpec
from taskyard.v1.task_service_pb2 import TaskFilter, WatchTaskRequest
from taskyard_integrations.bridge.reports import status_line
from taskyard_integrations.bridge.retrying import with_retries
from taskyard_integrations.contract import (
    ITEM_LABEL,
    JOB_LABEL,
    SOURCE_LABEL,
    WITHDRAWN,
    AnyJob,
    Declined,
    Tracker,
    Work,
)

log = structlog.get_logger()

_MISCONFIGURED = frozenset(Code) - {Code.UNAVAILABLE}


@dataclass
class _Worker:
    item: str
    running: asyncio.Task[None] = field(init=False)
    # Held around a submission, which cancelling would not take back.
    submitting: asyncio.Lock = field(default_factory=asyncio.Lock)
    may_have_live_task: bool = False
    finished: bool = False


class Bridge(Generic[AnyJob]):
    def __init__(self, client: AsyncClient, tracker: Tracker[AnyJob], template: TaskSpec, max_open: int):
        """`template` is the operator's: it alone names the executor, the repository and the checks."""
        self._client, self._tracker, self._template = client, tracker, template
        self._slots = asyncio.Semaphore(max_open)
        self._workers: dict[str, _Worker] = {}

    async def run(self) -> None:
        await with_retries("open", self._tracker.open, fatal=_MISCONFIGURED)
        await until_first_ends(self._tracker.listen(), self._take_jobs())

    async def _take_jobs(self) -> None:
        if not self._template.executor:
            log.info("watching", source=self._tracker.source, jobs="None are taken without --executor")
            await asyncio.Event().wait()
        await (self._tracker.lease(self._watch) if self._tracker.lease else self._watch())

    async def _watch(self) -> None:
        self._workers = {}
        # Listed before the first scan: a task that another bridge submits meanwhile is not withdrawn.
        resumed = await with_retries("list", self._unfinished_jobs)
        log.info("watching", source=self._tracker.source, resumed=len(resumed))
        async with asyncio.TaskGroup() as group:
            while True:
                # Forget finished jobs. If the tracker still lists one, its outcome is written again.
                self._workers = {key: each for key, each in self._workers.items() if not each.finished}
                jobs = {job.key: job for job in await with_retries("scan", self._tracker.scan)}
                for key in (self._workers.keys() | resumed) - jobs.keys():
                    group.create_task(self._withdraw(key, self._workers.pop(key, None)))
                for key in sorted(jobs, key=lambda key: key not in resumed):
                    if key not in self._workers:
                        worker = self._workers[key] = _Worker(
                            jobs[key].item, may_have_live_task=key in resumed
                        )
                        worker.running = group.create_task(self._work(jobs[key], worker))
                resumed.clear()
                await self._tracker.wait_for_change()

    async def _work(self, job: AnyJob, worker: _Worker) -> None:
        structlog.contextvars.bind_contextvars(item=job.item)
        async with self._slots:
            try:
                task_id = await with_retries("start", lambda: self._start(job, worker))
                if not task_id:
                    return
                task = await with_retries("follow", lambda: self._follow(job, task_id))
            except Declined as reason:
                log.warning("declined", cause=str(reason))
                task = Task(status=tasks.TASK_STATUS_FAILED, failure=tasks.Failure(message=str(reason)))
            worker.may_have_live_task = False
            await with_retries("finish", lambda: self._tracker.finish(job, task))
            worker.finished = True
            log.info("finished", task_id=task.id)

    async def _start(self, job: AnyJob, worker: _Worker) -> str:
        """The id of the job's one task, or "" if the job is another bridge's."""
        async for task in self._own_tasks(TaskFilter(labels=self._labels(job.key))):
            worker.may_have_live_task = True
            return task.id
        if (work := await self._tracker.claim(job)) is None:
            return ""
        spec = await self._spec(job, work)
        async with worker.submitting:
            worker.may_have_live_task = True
            task_id = await self._submit(spec, work.pipeline)
        log.info("submitted", task_id=task_id)
        return task_id

    async def _spec(self, job: AnyJob, work: Work) -> TaskSpec:
        spec = copy(self._template)
        # JSON can carry half of a surrogate pair, and protobuf cannot.
        spec.prompt = work.prompt.encode(errors="replace").decode()
        spec.automatic = True
        spec.idempotency_key = f"{self._tracker.source}/{job.key}"
        spec.labels.update(self._labels(job.key) | {ITEM_LABEL: job.item})
        self._tracker.adjust(job, spec)
        await pin(self._client, spec)
        return spec

    async def _submit(self, spec: TaskSpec, as_pipeline: bool) -> str:
        try:
            if not as_pipeline:
                return (await self._client.submit(spec)).id
            known = PipelineSpec.DESCRIPTOR.fields_by_name
            shared = {each.name: value for each, value in spec.ListFields() if each.name in known}
            request = CreatePipelineRequest(spec=PipelineSpec(goal=spec.prompt, **shared))
            return str((await self._client.call(request)).task.id)
        except TaskyardError as error:
            if error.code is Code.ALREADY_EXISTS:
                return error.metadata["task_id"]
            if error.code is Code.INVALID_ARGUMENT:
                raise Declined(error.message) from None
            raise

    async def _follow(self, job: AnyJob, task_id: str) -> Task:
        """The finished task. Its history is not replayed to the tracker: only its present is reported."""
        changed, reported = asyncio.Event(), ("", "")

        async def watch() -> None:
            async with aclosing(self._client.stream(WatchTaskRequest(id=task_id))) as responses:
                async for _ in responses:
                    changed.set()

        watching = asyncio.create_task(watch())
        watching.add_done_callback(lambda _: changed.set())
        try:
            while True:
                await changed.wait()
                changed.clear()
                task = await self._client.get(task_id)
                if task.status not in UNFINISHED:
                    return task
                if watching.done():  # The stream broke, or the task ended and was retried at once.
                    watching.result()
                    return await self._follow(job, task_id)
                if (status_line(task), task.question.id) != reported:
                    log.info(
                        "state changed", task_id=task_id, state=status_line(task), why=task.blocker.message
                    )
                    await self._tracker.report(job, task)
                    reported = status_line(task), task.question.id
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)

    async def _withdraw(self, key: str, worker: _Worker | None) -> None:
        if worker:
            async with worker.submitting:
                worker.running.cancel()
        if worker is None or worker.may_have_live_task:
            await with_retries("cancel", lambda: self._cancel(key))

    async def _cancel(self, key: str) -> None:
        async for task in self._own_tasks(TaskFilter(labels=self._labels(key), statuses=UNFINISHED)):
            cancelled, item = await self._client.cancel(task.id, WITHDRAWN), task.spec.labels[ITEM_LABEL]
            log.warning("withdrawn", item=item, task_id=task.id)
            await with_retries("report", partial(self._report_withdrawal, item, cancelled))

    async def _report_withdrawal(self, item: str, task: Task) -> None:
        if not any(worker.item == item for worker in self._workers.values()):
            await self._tracker.withdrawn(item, task)

    async def _unfinished_jobs(self) -> set[str]:
        ours = TaskFilter(labels={SOURCE_LABEL: self._tracker.source}, statuses=UNFINISHED)
        return {task.spec.labels[JOB_LABEL] async for task in self._own_tasks(ours)}

    async def _own_tasks(self, wanted: TaskFilter) -> AsyncIterator[Task]:
        """A follow-up has its task's labels but not its key, and is no part of the job."""
        async for task in self._client.list_tasks(wanted):
            if task.spec.idempotency_key:
                yield task

    def _labels(self, key: str) -> dict[str, str]:
        return {SOURCE_LABEL: self._tracker.source, JOB_LABEL: key}
