"""Which keys each scheduler holds.

A scheduler keeps its own row true. The leader marks a row that stands in its way as doubted, and removes it
if that stays unanswered. So the roll needs no clocks to agree, and an idle installation writes nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import schedulers
from taskyard_scheduler.store.writes import Mode, Statement, every_column

_SAVED = every_column(Mode.UPSERT, schedulers)
_DOUBTED = Statement(Mode.UPDATE, schedulers, ("name", "doubted"))
_REMOVED = Statement(Mode.DELETE, schedulers, ("name",))


class Entry(NamedTuple):
    key_ids: list[str]
    doubted: bool


async def answer(store: Store, name: str, key_ids: list[str]) -> dict[str, Entry]:
    """Put this scheduler's row right, and return the whole roll."""
    roll = {row.name: Entry(row.key_ids.split(), row.doubted) for row in await store.rows(select(schedulers))}
    if roll.get(name) != (own := Entry(key_ids, doubted=False)):
        await store.write([(_SAVED, [(name, " ".join(key_ids), False)])])
    return roll | {name: own}


async def doubt(store: Store, names: Sequence[str]) -> None:
    if names:
        await store.write([(_DOUBTED, [(name, True) for name in names])])


async def remove(store: Store, names: Sequence[str]) -> None:
    if names:
        await store.write([(_REMOVED, [(name,) for name in names])])
