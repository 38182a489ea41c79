"""Deleting finished tasks, logs and artifacts once the operator's periods have passed.

Candidates are found beside the leader's loop. Each step is then checked again and committed within
the loop, so it cannot race a retry or a new dependent.
"""

import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Column, select

from taskyard._support.limits import MIB
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_SOURCE
from taskyard.v1.task_pb2 import FAILURE_CODE_DEPENDENCY_FAILED
from taskyard_common.pipelines import PIPELINE_LABEL
from taskyard_common.settings import Settings
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.record import FAILED, FINISHED
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.paging import count_within
from taskyard_scheduler.leader.loop import Transaction
from taskyard_scheduler.retention.artifact_fields import named_by_templates
from taskyard_scheduler.retention.attachments import attached_since
from taskyard_scheduler.retention.references import PIPELINE_KIND, References, pipelines_of
from taskyard_scheduler.store import schema
from taskyard_scheduler.store.artifacts.index import withdrawal
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.events import emptied_pages
from taskyard_scheduler.store.schema import artifacts, labels, log_chunks, tasks
from taskyard_scheduler.store.writes import SETTLED, Mode, Statement, Write

_STEP_TASKS = 250
_STEP_LOG_BYTES = 4 * MIB

_TASK_ROWS = [
    SETTLED,
    Statement(Mode.DELETE, schema.tasks, ("seq",)),
    Statement(Mode.DELETE, schema.specs, ("seq",)),
    *(
        Statement(Mode.DELETE, table, ("task_seq",))
        for table in (schema.labels, schema.dependencies, schema.idempotency_keys)
    ),
]
_EVENTS = Statement(Mode.DELETE, schema.events, ("task_seq",))
_LOG_CHUNKS = Statement(Mode.DELETE, log_chunks, tuple(log_chunks.primary_key.columns.keys()))
_SUMMARIES = select(
    *(
        tasks.c[name]
        for name in ("seq", "id", "project", "status", "failure_code", "created_at", "finished_at")
    )
)


class Periods(NamedTuple):
    """In seconds since a task finished. Logs and artifacts also go with their task."""

    tasks: float = math.inf
    logs: float = math.inf
    artifacts: float = math.inf

    @classmethod
    def of(cls, settings: Settings) -> "Periods":
        days = (settings.keep_tasks_days, settings.keep_logs_days, settings.keep_artifacts_days)
        return cls(*(math.inf if each is None else each * DAY for each in days))


class Sweep:
    """One pass over all that is old enough."""

    def __init__(
        self, store: Store, step: Callable[[Transaction], Awaitable[None]], periods: Periods, now: float
    ) -> None:
        self._store, self._step = store, step
        self._tasks_before = now - periods.tasks
        self._logs_before = now - min(periods.logs, periods.tasks)
        self._artifacts_before = now - min(periods.artifacts, periods.tasks)
        # A task that still has its artifacts can be merged, followed or retried, so what it names stays too.
        self._references = References(self._artifacts_before)
        self._unfinished = References(math.inf)
        self._deleted = Counter[str]()

    async def run(self) -> Counter[str]:
        """How much of each kind it deleted."""
        async for seqs in self._expired(tasks.c.seq, self._tasks_before):
            await self._checked_step(partial(self._delete_tasks, seqs))
        async for seqs in self._expired(log_chunks.c.task_seq, self._logs_before):
            await self._unfinished.catch_up(self._store)
            await self._delete_logs(seqs)
        async for seqs in self._expired(artifacts.c.task_seq, self._artifacts_before):
            await self._checked_step(partial(self._withdraw_artifacts, seqs))
        async for ids in self._old_sources():
            await self._checked_step(partial(self._withdraw, ids))
        return +self._deleted

    async def _expired(self, seq: Column[int], before: float) -> AsyncIterator[list[int]]:
        """Pages of the tasks in a column that finished before a time, or are gone.

        Tasks are numbered as they are made, so the walk can end at the first young one. One from the
        future was made while the clock was wrong.
        """
        after, walk = 0, select(seq).distinct().order_by(seq).limit(_STEP_TASKS)
        while before > 0 and (page := [row[0] for row in await self._store.rows(walk.where(seq > after))]):
            summaries = await _summaries(self._store, page)
            if old := [each for each in page if each not in summaries or _finished(summaries[each], before)]:
                yield old
            if any(before < task.created_at <= time.time() for task in summaries.values()):
                return
            after = page[-1]

    async def _old_sources(self) -> AsyncIterator[list[str]]:
        if self._artifacts_before > 0:
            old = select(artifacts.c.id, artifacts.c.project).where(
                artifacts.c.task_seq == 0,
                artifacts.c.kind == ARTIFACT_KIND_SOURCE,
                artifacts.c.description.is_not(None),
                artifacts.c.created_at < self._artifacts_before,
            )
            rows = await self._store.rows(old)
            kept = await attached_since(self._store, {row.project for row in rows}, self._artifacts_before)
            ids = [row.id for row in rows if row.id not in kept]
            for start in range(0, len(ids), _STEP_TASKS):
                yield ids[start : start + _STEP_TASKS]

    async def _checked_step(self, transaction: Transaction) -> None:
        async def caught_up(store: Store, state: State) -> list[Write]:
            await self._references.catch_up(store)
            return await transaction(store, state)

        await self._references.catch_up(self._store)  # Most of the reading, done outside the loop.
        await self._step(caught_up)

    async def _deletable(
        self, references: References, store: Store, seqs: list[int], before: float
    ) -> tuple[list[Any], list[int]]:
        """The tasks that may be deleted now, and the numbers of those that are gone already."""
        summaries = await _summaries(store, seqs)
        old = {seq: task.id for seq, task in summaries.items() if _finished(task, before)}
        unused = await references.unreferenced(store, old, before)
        return [summaries[seq] for seq in sorted(unused)], [seq for seq in seqs if seq not in summaries]

    async def _delete_tasks(self, seqs: list[int], store: Store, state: State) -> list[Write]:
        summaries, _ = await self._deletable(self._references, store, seqs, self._tasks_before)
        if not (seqs := [task.seq for task in summaries]):
            return []
        pipelines = await pipelines_of(store, seqs)
        for project, id in {
            (task.project, pipelines[task.seq]) for task in summaries if task.seq in pipelines
        }:
            if not await _has_other_tasks(store, project, id, seqs):
                state.changes.documents[PIPELINE_KIND, id] = None
        for task in summaries:
            project = state.projects[task.project]
            project.counts[task.status] -= 1
            if task.status == FAILED and task.failure_code == FAILURE_CODE_DEPENDENCY_FAILED:
                project.totals.dependency_failures -= 1
            state.changes.projects.add(project)
        self._deleted["tasks"] += len(seqs)
        own, shared = [(seq,) for seq in seqs], [(key,) for key in await emptied_pages(store, seqs)]
        return [*((statement, own) for statement in _TASK_ROWS), (_EVENTS, own + shared)]

    async def _delete_logs(self, seqs: list[int]) -> None:
        """No task needs another's log, so this runs outside the loop. Chunks are listed before their task
        is checked, so those of a retry that starts meanwhile are never among them."""
        listed = select(*log_chunks.primary_key, log_chunks.c.size)
        for seq in seqs:
            chunks = await self._store.rows(listed.where(log_chunks.c.task_seq == seq))
            if any(await self._deletable(self._unfinished, self._store, [seq], self._logs_before)):
                self._deleted["logs"] += 1
                while count := count_within((chunk.size for chunk in chunks[:1000]), _STEP_LOG_BYTES):
                    await self._store.write([(_LOG_CHUNKS, [chunk[:-1] for chunk in chunks[:count]])])
                    chunks = chunks[count:]

    async def _withdraw_artifacts(self, seqs: list[int], store: Store, state: State) -> list[Write]:
        summaries, gone = await self._deletable(self._references, store, seqs, self._artifacts_before)
        owned = select(artifacts.c.id).where(
            artifacts.c.task_seq.in_([*gone, *(task.seq for task in summaries)])
        )
        return await self._withdraw([row.id for row in await store.rows(owned)], store, state)

    async def _withdraw(self, ids: Collection[str], store: Store, state: State) -> list[Write]:
        if unused := set(ids) - self._references.artifacts:
            unused -= await named_by_templates(store)
        self._deleted["artifacts"] += len(unused)
        return withdrawal(unused)


async def _summaries(store: Store, seqs: Sequence[int]) -> dict[int, Any]:
    return {row.seq: row for row in await store.rows(_SUMMARIES.where(tasks.c.seq.in_(seqs)))}


def _finished(task: Any, before: float) -> bool:
    return task.status in FINISHED and task.finished_at < before


async def _has_other_tasks(store: Store, project: str, pipeline: str, seqs: list[int]) -> bool:
    others = select(labels.c.task_seq).where(
        labels.c.project == project, labels.c.key == PIPELINE_LABEL, labels.c.value == pipeline
    )
    return bool(await store.rows(others.where(labels.c.task_seq.not_in(seqs)).limit(1)))
