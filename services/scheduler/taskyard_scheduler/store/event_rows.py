"""Events as the table holds them.

Events that follow each other and differ only in which of 128 neighbouring tasks they are about share a row,
so a batch costs a few rows. Such a row has the last event's sequence, the page's key in place of a task, and
a byte for each task in `members`. An event with a detail has its own row, which goes when its task does.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from taskyard_scheduler.core.model.changes import EVENT_TASK, EventRow
from taskyard_scheduler.core.model.record import Row

_PAGE_TASKS = 128
_page_of, _place_of = _PAGE_TASKS.__rfloordiv__, _PAGE_TASKS.__rmod__
_task_of, _all_but_the_task = itemgetter(EVENT_TASK), itemgetter(slice(EVENT_TASK + 1, None))


class StoredEvent(NamedTuple):
    sequence: int
    task_seq: int
    project: str
    type: Any
    status: Any
    time: float
    run: int
    node_id: str
    detail: bytes | None


ROW_COLUMNS = (*StoredEvent._fields, "members")


def page_key(seq: int) -> int:
    """It is negative, so one index finds both a task's own rows and those that it shares."""
    return ~_page_of(seq)


def tasks_of_page(key: int) -> range:
    return range(~key * _PAGE_TASKS, (~key + 1) * _PAGE_TASKS)


def packed(events: Sequence[EventRow]) -> list[Row]:
    rows: list[Row] = []
    for shared, group in groupby(events, _all_but_the_task):
        alike = list(group)
        if len(alike) == 1 or shared[-1] is not None:
            rows += [(*event, None) for event in alike]
            continue
        sequence = alike[0][0] - 1
        for page, seqs in groupby(map(_task_of, alike), _page_of):
            members = bytes(map(_place_of, seqs))
            sequence += len(members)
            rows.append((sequence, ~page, *shared, members))
    return rows


def unpacked(rows: Iterable[Row], only: int | None = None) -> Iterator[StoredEvent]:
    """From rows that start with ROW_COLUMNS. `only` leaves out the other tasks of shared rows."""
    for row in rows:
        sequence, key, *shared, members = row[: len(ROW_COLUMNS)]
        if members is None:
            yield StoredEvent(sequence, key, *shared)
            continue
        tasks = tasks_of_page(key)
        for number, place in enumerate(members, sequence - len(members) + 1):
            if only is None or tasks[place] == only:
                yield StoredEvent(number, tasks[place], *shared)
