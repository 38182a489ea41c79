"""The one writer of a stream. Concurrent writes kill a gRPC stream, and each message costs about
70 µs whatever it holds, so senders add to a shared batch that is written whenever the stream is free."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from taskyard._support.limits import MIB

Batch = TypeVar("Batch")


class Outbox(Generic[Batch]):
    def __init__(self, new_batch: Callable[[], Batch], batch_bytes: int = MIB) -> None:
        self._new_batch = new_batch
        self._batch_bytes = batch_bytes
        self._batches: deque[Batch] = deque()
        self._sizes: deque[int] = deque()
        self._filled = asyncio.Event()
        self.waiting_bytes = 0

    def batch(self, size: int = 0) -> Batch:
        """The unsent batch to which to add about `size` bytes, before the next await."""
        if not self._sizes or (self._sizes[-1] and self._sizes[-1] + size > self._batch_bytes):
            self._batches.append(self._new_batch())
            self._sizes.append(0)
            self._filled.set()
        self._sizes[-1] += size
        self.waiting_bytes += size
        return self._batches[-1]

    async def next(self) -> Batch:
        while not self._batches:
            self._filled.clear()
            await self._filled.wait()
        self.waiting_bytes -= self._sizes.popleft()
        return self._batches.popleft()

    async def pump(self, write: Callable[[Batch], Awaitable[object]]) -> None:
        while True:
            await write(await self.next())
