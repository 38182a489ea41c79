"""The time that retention goes by. A deletion is final, so it is slow to follow a clock that leaps."""

import time

import structlog
from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import select

from taskyard._support.times import seconds, timestamp
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import documents
from taskyard_scheduler.store.writes import Mode, every_column

log = structlog.get_logger()

# An hour of running makes up for a day of being switched off, and an hour of a wrong clock costs a day.
CATCH_UP = 24

_KIND = "retention_horizon"
_READ = select(documents.c.body).where(documents.c.kind == _KIND, documents.c.key == "")
_SAVE = every_column(Mode.UPSERT, documents)


async def advance(store: Store, elapsed: float) -> float:
    """`elapsed` is the time that this leader has seen pass since it last asked."""
    now, stored = time.time(), await store.value(_READ)
    before = now if stored is None else seconds(Timestamp.FromString(stored))
    horizon = min(now, before + CATCH_UP * elapsed)
    if now - horizon > DAY:
        log.warning("retention is behind the clock, and catches up slowly", days=round((now - horizon) / DAY))
    if horizon >= before:
        await store.write([(_SAVE, [(_KIND, "", False, None, timestamp(horizon).SerializeToString())])])
    return horizon
