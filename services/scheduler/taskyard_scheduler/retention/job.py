"""The leader's periodic job: expired documents, the retention sweep and abandoned uploads."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import structlog
from sqlalchemy import select

from taskyard.errors import TaskyardError
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.leader.loop import Leader, Transaction
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.retention import horizon
from taskyard_scheduler.retention.sweep import Periods, Sweep
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import documents
from taskyard_scheduler.store.writes import DELETED_DOCUMENTS, Write

log = structlog.get_logger()

_LONGEST_PAUSE_SECONDS = 600
_SHORTEST_PAUSE_SECONDS = 0.2
_ABANDONED_UPLOAD_SECONDS = 6 * 3600


async def run_retention(replica: Replica, leader: Leader, periods: Periods) -> None:
    async def step(transaction: Transaction) -> None:
        """Rests as long as it worked, which leaves dispatch at least half of the leader's time."""
        began = time.monotonic()
        await leader.run_exclusively(transaction)
        await asyncio.sleep(time.monotonic() - began)

    asked_at = time.monotonic()
    with suppress(TaskyardError):  # A new database learns the time before its clock can leap.
        await horizon.advance(replica.store, 0)
    while True:
        await asyncio.sleep(min(max(min(periods) / 10, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
        try:
            before, asked_at = asked_at, time.monotonic()
            now = await horizon.advance(replica.store, asked_at - before)
            while await _expired_documents(replica.store, now):
                await step(partial(_delete_documents, now))
            if deleted := await Sweep(replica.store, step, periods, now).run():
                log.info("retention", **deleted)
            await replica.artifacts.delete_abandoned(now - _ABANDONED_UPLOAD_SECONDS)
        except TaskyardError as error:
            log.warning("housekeeping is put off", cause=error.message)


async def _expired_documents(store: Store, now: float) -> list[tuple[str, str]]:
    expired = select(documents.c.kind, documents.c.key).where(documents.c.expires_at < now)
    return list(await store.rows(expired.limit(500)))


async def _delete_documents(now: float, store: Store, state: State) -> list[Write]:
    keys = await _expired_documents(store, now)
    return [(DELETED_DOCUMENTS, keys)] if keys else []
