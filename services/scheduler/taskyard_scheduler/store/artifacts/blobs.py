"""Where artifacts' bytes are kept."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from typing import Protocol

from sqlalchemy import bindparam, select

from taskyard_scheduler.store.base import MODEST_BYTES, Store
from taskyard_scheduler.store.schema import artifact_chunks
from taskyard_scheduler.store.writes import Mode, Statement, every_column


class Blobs(Protocol):
    async def put(self, id: str, chunks: AsyncIterator[bytes]) -> None: ...

    def get(self, id: str, offset: int) -> AsyncGenerator[bytes, None]:
        """The bytes from an offset on, in pieces of at most 1 MiB."""

    async def delete(self, ids: Collection[str]) -> None: ...


_INSERT = every_column(Mode.INSERT, artifact_chunks)
_DELETE = Statement(Mode.DELETE, artifact_chunks, ("artifact_id", "end_offset"))
_SOME = select(*artifact_chunks.primary_key).where(artifact_chunks.c.artifact_id == bindparam("id")).limit(2)
_NEXT = (
    select(artifact_chunks.c.end_offset, artifact_chunks.c.data)
    .where(
        artifact_chunks.c.artifact_id == bindparam("id"), artifact_chunks.c.end_offset > bindparam("offset")
    )
    .order_by(artifact_chunks.c.end_offset)
    .limit(1)
)


class DatabaseBlobs:
    """One chunk to a transaction, so that a large file never holds up dispatch."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def put(self, id: str, chunks: AsyncIterator[bytes]) -> None:
        end = 0
        async for chunk in chunks:
            end += len(chunk)
            await self._store.write_bulk(
                [(_INSERT, [(id, end, chunk)])], len(chunk), is_modest=end < MODEST_BYTES
            )

    async def get(self, id: str, offset: int) -> AsyncGenerator[bytes, None]:
        while rows := await self._store.rows(_NEXT, id=id, offset=offset):
            end, data = rows[0]
            yield data[offset - end :]
            offset = end

    async def delete(self, ids: Collection[str]) -> None:
        for id in ids:
            while rows := await self._store.rows(_SOME, id=id):
                await self._store.write([(_DELETE, rows)])
