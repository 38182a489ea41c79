"""Reading the event log from a cursor."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice

from sqlalchemy import bindparam, func, or_, select, union_all

from taskyard._support.limits import MIB
from taskyard._support.times import timestamp
from taskyard.v1.event_pb2 import Event
from taskyard_scheduler.core.shared.paging import count_within
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.event_rows import StoredEvent, page_key, tasks_of_page, unpacked
from taskyard_scheduler.store.schema import events, tasks

# A project's events have no index, which would cost every write. This bounds one query's scan.
_WINDOW = 50_000

_LATER = events.c.sequence > bindparam("after")
_WITH_ID = select(events, tasks.c.id).join(tasks, tasks.c.seq == bindparam("seq")).where(_LATER)
_OWN = _WITH_ID.where(events.c.task_seq == bindparam("seq")).order_by(events.c.sequence)
_OF_TASK = union_all(
    select(_OWN.limit(bindparam("size")).subquery()), _WITH_ID.where(events.c.task_seq == bindparam("page"))
)
_OF_PROJECT = (
    select(events, tasks.c.id)
    .outerjoin(tasks, tasks.c.seq == events.c.task_seq)
    .where(_LATER, events.c.sequence <= bindparam("end"), events.c.project == bindparam("project"))
    .order_by(events.c.sequence)
    .limit(bindparam("size"))
)
_IDS = select(tasks.c.seq, tasks.c.id).where(tasks.c.seq.in_(bindparam("seqs", expanding=True)))
_LAST = select(func.coalesce(func.max(events.c.sequence), 0))


async def last_sequence(store: Store) -> int:
    return int(await store.value(_LAST))


async def task_events(store: Store, seq: int, after: int, size: int) -> list[Event]:
    """The task's next events. None means that there are no more."""
    rows = await store.rows(_OF_TASK, seq=seq, page=page_key(seq), after=after, size=size)
    later = sorted(each for each in unpacked(rows, only=seq) if each.sequence > after)
    return _messages(_fitting(later[:size]), {seq: rows[0].id}) if rows else []


async def project_events(store: Store, project: str, after: int, size: int) -> tuple[list[Event], int, bool]:
    """The project's next events, the cursor to go on from, and whether more may be there already."""
    last, scanned = await last_sequence(store), after
    while scanned < last:
        end = min(scanned + _WINDOW, last)
        rows = await store.rows(_OF_PROJECT, project=project, after=scanned, end=end, size=size)
        page = _fitting(list(islice((each for each in unpacked(rows) if each.sequence > after), size)))
        if not page:
            scanned = end  # A shared row may lie across it, so `after` stays.
            continue
        ids = {row.task_seq: row.id for row in rows if row.id}
        if unnamed := {each.task_seq for each in page} - ids.keys():
            ids |= await store.rows(_IDS, seqs=list(unnamed))
        exhausted = end == last and len(rows) < size and page[-1].sequence == rows[-1].sequence
        scanned = after = last if exhausted else page[-1].sequence
        if found := _messages(page, ids):
            return found, after, after < last
    return [], scanned, False


async def emptied_pages(store: Store, going: Collection[int]) -> set[int]:
    """The keys of the shared rows that concern no task once these are deleted."""
    pages = {page_key(seq) for seq in going}
    spans = (tasks.c.seq.between(each[0], each[-1]) for each in map(tasks_of_page, pages))
    staying = select(tasks.c.seq).where(or_(*spans), tasks.c.seq.not_in(going))
    return pages - {page_key(seq) for (seq,) in await store.rows(staying)}


def _fitting(stored: list[StoredEvent]) -> list[StoredEvent]:
    return stored[: count_within((len(each.detail or b"") for each in stored), MIB)]


def _messages(stored: Sequence[StoredEvent], ids: Mapping[int, str]) -> list[Event]:
    """A shared row outlasts the first of its tasks to be deleted, whose events then have no id."""
    found = []
    for sequence, seq, project, type, status, time, run, node_id, detail in stored:
        if seq not in ids:
            continue
        event = Event(
            sequence=sequence,
            task_id=ids[seq],
            project=project,
            type=type,
            status=status,
            time=timestamp(time),
            run=run,
            node_id=node_id,
        )
        if detail:
            event.MergeFromString(detail)
        found.append(event)
    return found
