"""Spans for finished tasks. They are made from the stored events, so a failover leaves no gap in a trace."""

import asyncio
from collections import defaultdict
from itertools import islice
from typing import Any

import structlog
from opentelemetry.trace import Span
from opentelemetry.util.types import Attributes
from sqlalchemy import bindparam, select

from taskyard._support.enums import enum_word
from taskyard.v1.event_pb2 import EVENT_TYPE_PROGRESS, Event, EventType
from taskyard_common import pull_requests
from taskyard_common.service.tracing import Tracer, nanoseconds, set_error, set_failure, set_usage
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.core.model.record import COMPLETED, FINISHED, PROCESSING, status_name
from taskyard_scheduler.replica import Observer
from taskyard_scheduler.store.base import Store, StoreFailed
from taskyard_scheduler.store.event_rows import StoredEvent, page_key, unpacked
from taskyard_scheduler.store.schema import events
from taskyard_scheduler.store.tasks import read_rows, task_from

log = structlog.get_logger()

# When tasks finish faster than they can be traced, traces are dropped and dispatch goes on.
_MOST_WAITING = 10_000
_AT_ONCE = 100
_HISTORIES = (
    select(events)
    .where(events.c.task_seq.in_(bindparam("keys", expanding=True)), events.c.type != EVENT_TYPE_PROGRESS)
    .order_by(events.c.sequence)
)


class Traces(Observer):
    def __init__(self, tracer: Tracer, store: Store) -> None:
        self._tracer, self._store = tracer, store
        self._waiting: dict[int, int] = {}  # Tasks' sequence numbers, by that of the event that ended each.
        self._dropped = 0
        self._worker: asyncio.Task[None] | None = None

    def committed(self, changes: Changes, seconds: float) -> None:
        finished = [
            row[:2] for row in changes.events if row[4] in FINISHED and row[3] not in pull_requests.EVENTS
        ]
        room = _MOST_WAITING - len(self._waiting)
        self._waiting.update(finished[:room])
        self._dropped += len(finished[room:])
        if self._waiting and (self._worker is None or self._worker.done()):
            self._worker = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while self._waiting:
            endings = {event: self._waiting.pop(event) for event in list(islice(self._waiting, _AT_ONCE))}
            try:
                await self._trace(endings)
            except StoreFailed:
                self._dropped += len(endings)
        if self._dropped:
            log.warning("dropped traces", tasks=self._dropped)
            self._dropped = 0

    async def _trace(self, endings: dict[int, int]) -> None:
        seqs = list(set(endings.values()))
        rows = {row.seq: row for row in await read_rows(self._store, seqs, brief=True)}
        histories = defaultdict(list)
        for event in unpacked(await self._store.rows(_HISTORIES, keys=[*rows, *set(map(page_key, rows))])):
            if event.type in pull_requests.EVENTS:
                continue
            histories[event.task_seq].append(event)
            if event.status in FINISHED:  # If the task is retried, that gets a span of its own.
                history = histories.pop(event.task_seq)
                if event.sequence in endings and event.task_seq in rows:
                    self._trace_task(rows[event.task_seq], history)
                    await asyncio.sleep(0)

    def _trace_task(self, row: Any, history: list[StoredEvent]) -> None:
        task, first, last = task_from(row), history[0], history[-1]
        about = {"taskyard.task.id": task.id, "taskyard.project": task.project}
        span = self._tracer.start("task", task.spec.trace_parent, about, at=first.time, task_id=task.id)
        if not span.is_recording():
            return
        span.set_attributes({"taskyard.executor": task.executor, "taskyard.status": status_name(last.status)})
        set_usage(span, task.usage)
        since = first
        for event in history[1:]:
            if event.status == since.status:
                span.add_event(enum_word(EventType.DESCRIPTOR, event.type), timestamp=nanoseconds(event.time))
                continue
            if since.status == PROCESSING:
                run: Attributes = {**about, "taskyard.run": since.run, "taskyard.node.id": since.node_id}
                _end(self._tracer.start("attempt", span, run, at=since.time), event)
            else:
                self._tracer.start("pending", span, about, at=since.time).end(nanoseconds(event.time))
            since = event
        _end(span, last)


def _end(span: Span, event: StoredEvent) -> None:
    if (failure := Event.FromString(event.detail or b"").failure).code:
        set_failure(span, failure)
    elif event.status != COMPLETED:
        set_error(span, "requeued")
    span.end(nanoseconds(event.time))
