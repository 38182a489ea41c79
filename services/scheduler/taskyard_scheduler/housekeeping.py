"""Deleting, in small steps, what has served its purpose."""

import asyncio
import time
from contextlib import suppress

from sqlalchemy import select

from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.schema import documents
from taskyard_scheduler.store.writes import DELETED_DOCUMENTS

_PAUSE_SECONDS = 600
_ABANDONED_UPLOAD_SECONDS = 6 * 3600


async def keep_house(replica: Replica) -> None:
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        with suppress(StoreFailed):
            now = time.time()
            expired = select(documents.c.kind, documents.c.key).where(documents.c.expires_at < now).limit(500)
            while rows := await replica.store.rows(expired):
                await replica.store.write([(DELETED_DOCUMENTS, [tuple(row) for row in rows])])
            await replica.artifacts.delete_abandoned(now - _ABANDONED_UPLOAD_SECONDS)
