"""The time that attempts are charged for."""

import asyncio
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from taskyard._support.concurrency import until_first_ends


class Clock:
    """Stands still while the node has no lease, so that an outage counts toward no timeout."""

    def __init__(self) -> None:
        self._lost = 0.0
        self._paused_at = monotonic()
        self._running = asyncio.Event()
        self.paused = True

    def now(self) -> float:
        return (self._paused_at if self.paused else monotonic()) - self._lost

    def pause(self) -> None:
        self.paused, self._paused_at = True, monotonic()
        self._running.clear()

    def resume(self) -> None:
        self.paused = False
        self._lost += monotonic() - self._paused_at
        self._running.set()

    async def until_running(self) -> None:
        while self.paused:
            await self._running.wait()

    async def sleep(self, seconds: float) -> None:
        end = self.now() + seconds
        while (left := end - self.now()) > 0:
            await asyncio.sleep(left)
            await self.until_running()

    async def within(self, seconds: float, work: Coroutine[Any, Any, None]) -> bool:
        """Whether the work ended in time. If not, it is cancelled."""
        end = self.now() + seconds
        await until_first_ends(work, self.sleep(seconds))
        return self.now() < end
