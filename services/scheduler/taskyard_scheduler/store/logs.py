"""Logs, kept in the chunks that nodes send."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import bindparam, func, select, tuple_

from taskyard._support.limits import MIB
from taskyard.v1.log_pb2 import LogEntry, LogPosition
from taskyard.v1.node_service_pb2 import LogChunk
from taskyard_scheduler.core.shared.paging import count_within
from taskyard_scheduler.store.base import MODEST_BYTES, Store, StoreFailed, StoreFull
from taskyard_scheduler.store.schema import log_chunks
from taskyard_scheduler.store.writes import Mode, Statement, every_column

_APPEND = every_column(Mode.UPSERT, log_chunks)
_DELETE = Statement(Mode.DELETE, log_chunks, ("task_seq", "run", "end_index"))
_IN_RUN = (log_chunks.c.task_seq == bindparam("seq"), log_chunks.c.run == bindparam("run"))
_TOTAL = select(func.sum(log_chunks.c.size)).where(*_IN_RUN)
_SOME = select(log_chunks.c.end_index, log_chunks.c.size).where(*_IN_RUN).limit(1000)
_place = (log_chunks.c.run, log_chunks.c.end_index)
_NEXT = (
    select(log_chunks.c.run)
    .where(log_chunks.c.task_seq == bindparam("seq"))
    .where(tuple_(*_place) > tuple_(*(bindparam(column.name, type_=column.type) for column in _place)))
    .order_by(*_place)
    .limit(bindparam("count"))
)
_SIZES, _BODIES = _NEXT.add_columns(log_chunks.c.size), _NEXT.add_columns(log_chunks.c.body)
_LAST = (
    select(log_chunks.c.end_index, log_chunks.c.size)
    .where(*_IN_RUN, log_chunks.c.end_index <= bindparam("end"))
    .order_by(log_chunks.c.end_index.desc())
    .limit(bindparam("count"))
)
_LAST_BODIES = _LAST.add_columns(log_chunks.c.body)

_Row = tuple[int, int, int, int, bytes]


async def append(store: Store, chunks: Iterable[tuple[int, int, LogChunk]]) -> set[int]:
    """Store chunks, each with its task's sequence number and its run.

    Returns the tasks whose logs filled the disk, and have been deleted.
    """
    rows = {}
    for seq, run, chunk in chunks:
        chunk.ClearField("task_id")
        chunk.ClearField("attempt_token")
        key, body = (seq, run, chunk.first_index + len(chunk.entries)), chunk.SerializeToString()
        rows[key] = (*key, len(body), body)
    try:
        await _write(store, list(rows.values()))
    except StoreFull:
        return await _make_room(store, list(rows.values()))
    return set()


async def _write(store: Store, rows: list[_Row], is_modest: bool = False) -> None:
    if rows:
        await store.write_bulk([(_APPEND, rows)], sum(row[3] for row in rows), is_modest=is_modest)


async def _make_room(store: Store, rows: list[_Row]) -> set[int]:
    """The largest of these logs goes, unless it is modest. One that still does not fit gets a gap."""
    sizes = Counter[tuple[int, int]]()
    for seq, run, _, size, _ in rows:
        sizes[seq, run] += size
    for seq, run in sizes:
        sizes[seq, run] += int(await store.value(_TOTAL, seq=seq, run=run) or 0)
    ((seq, run), size), deleted = sizes.most_common(1)[0], set()
    if size >= MODEST_BYTES:
        deleted.add(seq)
        while keys := await store.rows(_SOME, seq=seq, run=run):
            count = count_within((key.size for key in keys), MIB)
            await store.write([(_DELETE, [(seq, run, key.end_index) for key in keys[:count]])])
        with suppress(StoreFailed):
            await store.reclaim(log_chunks)
    with suppress(StoreFull):
        await _write(store, [row for row in rows if row[0] not in deleted], is_modest=True)
    return deleted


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


async def read_before(store: Store, seq: int, run: int, end: int, size: int) -> list[LogEntry]:
    """The last entries before an index: chunks of about `size` bytes in all, and at least one."""
    sizes = await store.rows(_LAST, seq=seq, run=run, end=end, count=300)
    count = count_within((row.size for row in sizes), size) + 1
    rows = await store.rows(_LAST_BODIES, seq=seq, run=run, end=end, count=count) if sizes else []
    chunks = (LogChunk.FromString(row.body) for row in reversed(rows))
    by_index = {
        place: each for chunk in chunks for place, each in enumerate(chunk.entries, chunk.first_index)
    }
    return [by_index[place] for place in sorted(by_index)]
