"""What unfinished and recent work needs of older work, which retention must therefore leave alone."""

import math
from collections.abc import Collection

from sqlalchemy import func, select, true

from taskyard._support.enums import UNFINISHED
from taskyard.v1.event_pb2 import EVENT_TYPE_CREATED, EVENT_TYPE_RETRIED
from taskyard.v1.task_pb2 import Result, TaskSpec
from taskyard_common.candidates import BEST_OF_LABEL
from taskyard_common.internal.v1.stored_pb2 import TaskNotes
from taskyard_common.pipelines import PIPELINE_LABEL
from taskyard_scheduler.core.features.pull_requests.records import PULL_REQUESTS
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.record import Row
from taskyard_scheduler.retention.artifact_fields import artifact_ids
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.event_rows import unpacked
from taskyard_scheduler.store.events import last_sequence
from taskyard_scheduler.store.schema import dependencies, documents, events, labels, specs, tasks

PIPELINE_KIND = "pipeline"

_PAGE = 500
_DETAILS = select(func.coalesce(specs.c.brief, specs.c.spec), tasks.c.notes, tasks.c.result).join(
    specs, specs.c.seq == tasks.c.seq
)


class References:
    """It only grows. After catch_up, with no commit since, it covers every task that had not finished
    before a time."""

    def __init__(self, since: float) -> None:
        self._covered = (tasks.c.status + 0).in_(UNFINISHED) | (tasks.c.finished_at >= max(since, 0))
        self._listed = tasks.c.status.in_(UNFINISHED) if since == math.inf else self._covered
        self.artifacts: set[str] = set()
        self._followed: set[str] = set()
        self._dependencies: set[int] = set()
        self._seen_event: int | None = None

    async def catch_up(self, store: Store) -> None:
        last = await last_sequence(store)
        if self._seen_event is None:
            # One read for all statuses: a task that moved between two reads could be missed by both.
            async for rows in store.batches(select(tasks.c.seq).where(self._listed), _PAGE):
                await self._add(store, [row[0] for row in rows])
        else:
            begun = select(events).where(events.c.type.in_((EVENT_TYPE_CREATED, EVENT_TYPE_RETRIED)))
            for after in range(self._seen_event, last, _PAGE):
                rows = await store.rows(begun.where(events.c.sequence.between(after + 1, after + _PAGE)))
                await self._add(store, [event.task_seq for event in unpacked(rows)])
        self._seen_event = last
        await self._keep(store, await _of_pull_requests(store) - self._dependencies)

    async def _add(self, store: Store, seqs: list[int]) -> None:
        if not seqs:
            return
        rows = await store.rows(_DETAILS.where(tasks.c.seq.in_(seqs), self._covered))
        followed = {self._read(row).follows for row in rows} - self._followed
        needed = select(dependencies.c.dependency_seq).where(dependencies.c.task_seq.in_(seqs))
        depended_on = {row[0] for row in await store.rows(needed)} - self._dependencies
        self._followed |= followed
        await self._keep(store, depended_on, set[int]().union(*map(_parent_of, followed)))

    async def _keep(self, store: Store, needed: set[int], followed: Collection[int] = ()) -> None:
        """These stay whole, with their own sources and attachments."""
        self._dependencies |= needed
        older = sorted(needed.union(followed))
        for start in range(0, len(older), _PAGE):
            page = tasks.c.seq.in_(older[start : start + _PAGE])
            for row in await store.rows(_DETAILS.where(page, ~self._covered)):
                self._read(row)

    def _read(self, row: Row) -> TaskSpec:
        """Note the artifacts that a task names."""
        encoded, notes, result = row
        spec = TaskSpec.FromString(encoded)
        self.artifacts.update(artifact_ids(spec))
        if notes:
            self.artifacts.update(artifact_ids(TaskNotes.FromString(notes)))
        if result:
            self.artifacts.update(artifact_ids(Result.FromString(result)))
        return spec

    async def unreferenced(self, store: Store, old: dict[int, str], before: float) -> set[int]:
        """Of tasks that finished before a time (ids by sequence number), those that nothing needs."""
        unused = {
            seq for seq, id in old.items() if seq not in self._dependencies and id not in self._followed
        }
        pipelines = await pipelines_of(store, unused)
        current = await _current_pipelines(store, set(pipelines.values()), before)
        # A pipeline's result names artifacts of its steps, so whatever needs it needs them.
        current |= {id for id in pipelines.values() if not self._dependencies.isdisjoint(_parent_of(id))}
        unused -= await self._needed_candidates(store, unused, before)
        return {seq for seq in unused if pipelines.get(seq) not in current}

    async def _needed_candidates(self, store: Store, seqs: set[int], before: float) -> set[int]:
        """A task with best_of has its winner's artifacts, so its candidates last as long as it does."""
        owners = await _labelled(store, BEST_OF_LABEL, seqs)
        current = select(tasks.c.id).where(
            (tasks.c.status + 0).in_(UNFINISHED) | (tasks.c.finished_at >= before)
        )
        numbers = {seq for id in owners.values() for seq in _parent_of(id)}
        rows = await store.rows_among(lambda some: current.where(tasks.c.seq.in_(some)), numbers)
        needed = {row[0] for row in rows} | self._followed
        return {
            seq
            for seq, id in owners.items()
            if id in needed or not self._dependencies.isdisjoint(_parent_of(id))
        }


async def _of_pull_requests(store: Store) -> set[int]:
    """A review may come at any time while one is open, and goes on from its tasks."""
    live = select(documents.c.body).where(documents.c.kind == PULL_REQUESTS.name, documents.c.live == true())
    records = (PULL_REQUESTS.type.FromString(row[0]).record for row in await store.rows(live))
    return {seq for record in records for task in record.tasks for seq in _parent_of(task.id)}


def _parent_of(pipeline: str) -> range:
    return ids.candidates(pipeline) if len(pipeline) == ids.FULL_LENGTH else range(0)


async def pipelines_of(store: Store, seqs: Collection[int]) -> dict[int, str]:
    return await _labelled(store, PIPELINE_LABEL, seqs)


async def _labelled(store: Store, key: str, seqs: Collection[int]) -> dict[int, str]:
    labelled = select(labels.c.task_seq, labels.c.value).where(labels.c.key == key)
    return dict(await store.rows_among(lambda some: labelled.where(labels.c.task_seq.in_(some)), seqs))


async def _current_pipelines(store: Store, wanted: Collection[str], before: float) -> set[str]:
    """A pipeline that failed can be resumed, so its steps' time starts only when it has finished."""
    live = select(documents.c.key).where(documents.c.kind == PIPELINE_KIND, documents.c.live == true())
    recent = select(tasks.c.id).where(tasks.c.finished_at >= before)
    parents = [seq for id in wanted for seq in _parent_of(id)]
    rows = await store.rows_among(lambda some: live.where(documents.c.key.in_(some)), wanted)
    rows += await store.rows_among(lambda some: recent.where(tasks.c.seq.in_(some)), parents)
    return {row[0] for row in rows}
