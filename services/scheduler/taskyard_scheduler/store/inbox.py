"""Finding what needs a person. Each walk has an index of its own, so other tasks cost it nothing."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, Text, cast, exists, select, true, union

from taskyard_scheduler.core.model.record import PENDING, PROCESSING
from taskyard_scheduler.core.tasks.lines import CARRIES_LABEL
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import ASKING, labels, tasks, unmerged

# Adding zero keeps the planner off the status index.
_UNFINISHED = (tasks.c.status + 0).in_([PENDING, PROCESSING])
_IS_CARRIED_ON = exists().where(
    labels.c.project == unmerged.c.project,
    labels.c.key == CARRIES_LABEL,
    labels.c.value == cast(unmerged.c.seq, Text),
    exists().where(tasks.c.seq == labels.c.task_seq, _UNFINISHED),
)


def _page(walk: Select[Any], before: int | None, size: int) -> Select[Any]:
    seq = walk.selected_columns[0]
    return (walk if before is None else walk.where(seq < before)).order_by(seq.desc()).limit(size)


async def asking(store: Store, project: str, before: int | None, size: int) -> list[int]:
    """The tasks that wait for an answer or a pick."""
    walk = select(tasks.c.seq).where(tasks.c.project == project, ASKING, _UNFINISHED, ~tasks.c.held)
    return [row.seq for row in await store.rows(_page(walk, before, size))]


async def held(store: Store, project: str, before: int | None, size: int) -> list[int]:
    walk = select(tasks.c.seq).where(tasks.c.project == project, tasks.c.held == true())
    return [row.seq for row in await store.rows(_page(walk, before, size))]


async def unmerged_work(
    store: Store, project: str, owner: str, shared: Sequence[bool], before: int | None, size: int
) -> dict[int, str]:
    """The owners, by task, of the work that is `owner`'s or whose is_shared is among `shared`.
    Work is left out while a follow-up, a rebase or a delivery of it is unfinished."""
    walk = select(unmerged.c.seq, unmerged.c.owner).where(unmerged.c.project == project, ~_IS_CARRIED_ON)
    tests = [unmerged.c.owner == owner, *(unmerged.c.is_shared == each for each in shared)]
    rows = await store.rows(
        union(*(select(_page(walk.where(test), before, size).subquery()) for test in tests))
    )
    return dict(sorted(map(tuple, rows), reverse=True)[:size])
