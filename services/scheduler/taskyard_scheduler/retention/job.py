"""The leader's periodic job: expired documents, the retention sweep and abandoned uploads."""

import asyncio
import time

import structlog
from sqlalchemy import select

from taskyard.errors import TaskyardError
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.leader.loop import Leader, Transaction
from taskyard_scheduler.replica import Replica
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

    while True:
        await asyncio.sleep(min(max(min(periods) / 10, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
        try:
            while await _expired_documents(replica.store):
                await step(_delete_documents)
            if deleted := await Sweep(replica.store, step, periods).run():
                log.info("retention", **deleted)
            await replica.artifacts.delete_abandoned(time.time() - _ABANDONED_UPLOAD_SECONDS)
        except TaskyardError as error:
            log.warning("housekeeping is put off", cause=error.message)


async def _expired_documents(store: Store) -> list[tuple[str, str]]:
    expired = select(documents.c.kind, documents.c.key).where(documents.c.expires_at < time.time())
    return list(await store.rows(expired.limit(500)))


async def _delete_documents(store: Store, state: State) -> list[Write]:
    keys = await _expired_documents(store)
    return [(DELETED_DOCUMENTS, keys)] if keys else []
