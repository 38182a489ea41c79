"""Logs, kept in the chunks that nodes send."""

from collections.abc import Iterable

from sqlalchemy import bindparam, select, tuple_

from taskyard._support.limits import MIB
from taskyard.v1.log_pb2 import LogEntry, LogPosition
from taskyard.v1.node_service_pb2 import LogChunk
from taskyard_scheduler.core.shared.paging import count_within
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import log_chunks
from taskyard_scheduler.store.writes import Mode, every_column

_APPEND = every_column(Mode.UPSERT, log_chunks)
_place = (log_chunks.c.run, log_chunks.c.end_index)
_NEXT = (
    select(log_chunks.c.run)
    .where(log_chunks.c.task_seq == bindparam("seq"))
    .where(tuple_(*_place) > tuple_(*(bindparam(column.name, type_=column.type) for column in _place)))
    .order_by(*_place)
    .limit(bindparam("count"))
)
_SIZES, _BODIES = _NEXT.add_columns(log_chunks.c.size), _NEXT.add_columns(log_chunks.c.body)


async def append(store: Store, chunks: Iterable[tuple[int, int, LogChunk]]) -> None:
    """Store chunks, each with its task's sequence number and its run."""
    rows = {}
    for seq, run, chunk in chunks:
        chunk.ClearField("task_id")
        chunk.ClearField("attempt_token")
        key, body = (seq, run, chunk.first_index + len(chunk.entries)), chunk.SerializeToString()
        rows[key] = (*key, len(body), body)
    if rows:
        await store.write([(_APPEND, list(rows.values()))])


async def read(store: Store, seq: int, start: LogPosition) -> tuple[list[LogEntry], LogPosition]:
    """The next entries, and the position after them."""
    run, index = start.run, start.index
    sizes = await store.rows(_SIZES, seq=seq, run=run, end_index=index, count=1000)
    count = count_within((row.size for row in sizes), MIB // 2)
    entries = []
    for row in await store.rows(_BODIES, seq=seq, run=run, end_index=index, count=count) if count else ():
        chunk = LogChunk.FromString(row.body)
        if row.run != run:
            run, index = row.run, 0
        for place, entry in enumerate(chunk.entries, chunk.first_index):
            if place >= index:
                entry.position.run, entry.position.index, index = run, place, place + 1
                entries.append(entry)
    return entries, LogPosition(run=run, index=index)
