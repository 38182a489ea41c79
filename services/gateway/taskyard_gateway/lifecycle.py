"""Whether the gateway can serve, and how its calls end when it stops."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from taskyard._support.concurrency import until_first_ends
from taskyard.errors import Code, TaskyardError
from taskyard_gateway.upstream.schedulers import Schedulers

T = TypeVar("T")


def shutting_down() -> TaskyardError:
    message = "The gateway is shutting down: connect again"
    return TaskyardError(Code.UNAVAILABLE, message, reason="SHUTTING_DOWN")


class Lifecycle:
    def __init__(self) -> None:
        self.ready = False
        self.open_calls = 0
        self._closing = asyncio.Event()

    async def follow_readiness(
        self, schedulers: Schedulers, report: Callable[[bool], Awaitable[None]]
    ) -> None:
        """A failover that callers ride out here leaves the gateway ready."""
        while True:
            try:
                ready = bool(await schedulers.leader())
            except TaskyardError:
                ready = False
            if ready != self.ready:
                self.ready = ready
                await report(ready)
            if ready:
                await asyncio.sleep(1)

    def end_streams(self, schedulers: Schedulers) -> None:
        if schedulers.link is not None:
            schedulers.link.release_nodes(shutting_down())
        self._closing.set()

    async def unless_closing(
        self, call: Coroutine[Any, Any, T], *others: Coroutine[Any, Any, NoReturn], linger: float = 0
    ) -> T:
        """Await `call`, unless one of `others` raises or `linger` seconds pass after a shutdown begins."""
        outcome: list[T] = []

        async def keep() -> None:
            outcome.append(await call)

        async def close() -> None:
            await self._closing.wait()
            await asyncio.sleep(linger)

        await until_first_ends(keep(), *others, close())
        if not outcome:
            raise shutting_down()
        return outcome[0]
