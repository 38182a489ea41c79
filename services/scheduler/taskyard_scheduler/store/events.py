"""Reading the event log from a cursor."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, func, select

from taskyard.limits import MIB
from taskyard.times import timestamp
from taskyard.v1.event_pb2 import Event
from taskyard_scheduler.core.paging import count_within
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import events, tasks

# A project's events have no index, which would cost every write. This bounds one query's scan.
_WINDOW = 50_000

_AFTER = (
    select(events, tasks.c.id)
    .join(tasks, tasks.c.seq == events.c.task_seq)
    .where(events.c.sequence > bindparam("after"))
    .order_by(events.c.sequence)
    .limit(bindparam("size"))
)
_OF_TASK = _AFTER.where(events.c.task_seq == bindparam("seq"))
_OF_PROJECT = _AFTER.where(events.c.sequence <= bindparam("end"), events.c.project == bindparam("project"))
_LAST = select(func.coalesce(func.max(events.c.sequence), 0))


async def last_sequence(store: Store) -> int:
    return int(await store.value(_LAST))


async def task_events(store: Store, seq: int, after: int, size: int) -> list[Event]:
    """The task's next events. None means that there are no more."""
    return _events(await store.rows(_OF_TASK, seq=seq, after=after, size=size))


async def project_events(store: Store, project: str, after: int, size: int) -> tuple[list[Event], int, bool]:
    """The project's next events, the cursor to go on from, and whether more may be there already."""
    last = await last_sequence(store)
    while after < last:
        end = min(after + _WINDOW, last)
        rows = await store.rows(_OF_PROJECT, project=project, after=after, end=end, size=size)
        if found := _events(rows):
            cursor = found[-1].sequence if len(found) < len(rows) or len(rows) == size else end
            return found, cursor, cursor < last
        after = end
    return [], after, False


def _events(rows: Sequence[Any]) -> list[Event]:
    found = []
    fit = count_within((len(row.detail or b"") for row in rows), MIB)
    for sequence, _, project, type, status, time, run, node_id, detail, task_id in rows[:fit]:
        event = Event(
            sequence=sequence,
            task_id=task_id,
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
