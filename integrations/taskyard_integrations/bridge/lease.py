"""Letting one bridge at a time do a job, while any others stand by."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar

import structlog

from taskyard import AsyncClient
from taskyard._support.concurrency import until_first_ends
from taskyard._support.times import duration
from taskyard.errors import TaskyardError, unavailable
from taskyard.v1.pull_request_service_pb2 import BridgeLease, LeaseBridgeRequest
from taskyard_integrations.bridge.retrying import with_retries

log = structlog.get_logger()

# The holder stops this much sooner than the scheduler lets another start, for requests that are under way.
_TRUSTED_SHARE = 0.75
_held: ContextVar["Lease | None"] = ContextVar("lease", default=None)


def require_lease() -> None:
    """Call it just before a write. A process that was suspended wakes with its work half done."""
    if (lease := _held.get()) and lease.remaining <= 0:
        raise unavailable("This bridge's lease has run out")


class Lease:
    def __init__(self, client: AsyncClient, name: str, poll: float, repos: Sequence[str] = ()) -> None:
        """It lasts about as long as a poll, since a standby that takes over sooner would gain nothing."""
        self.id = BridgeLease(name=name, holder=secrets.token_hex(8))
        # Set when one of the project's pull requests has news from Taskyard's side.
        self.changed = asyncio.Event()
        self._client, self._repos = client, repos
        self._seconds, self._interval = min(max(poll, 2), 30), min(max(poll, 0.2), 1)
        self._until, self._revision = 0.0, 0

    @property
    def remaining(self) -> float:
        return self._until - time.monotonic()

    async def renew(self) -> bool:
        sent = time.monotonic()
        request = LeaseBridgeRequest(lease=self.id, duration=duration(self._seconds), repos=self._repos)
        answer = await self._client.call(request)
        self._until = sent + self._seconds * _TRUSTED_SHARE if answer.held else 0
        if answer.revision != self._revision:
            self._revision = answer.revision
            self.changed.set()
        return bool(answer.held)

    async def run(self, work: Callable[[], Awaitable[None]]) -> None:
        """Start the work anew each time that the lease is won, and cancel it when that is lost."""

        async def fenced() -> None:
            _held.set(self)
            await work()

        try:
            while True:
                if not await with_retries("lease", self.renew):
                    log.info("watching", source=self.id.name, standby="Another bridge does this for now")
                    while not await with_retries("lease", self.renew):
                        await asyncio.sleep(self._interval)
                await until_first_ends(self._keep(), fenced())
                log.warning("lease lost", source=self.id.name)
        finally:
            await self.release()

    async def release(self) -> None:
        with suppress(TimeoutError, TaskyardError):
            async with asyncio.timeout(2):
                await self._client.call(LeaseBridgeRequest(lease=self.id))

    async def _keep(self) -> None:
        with suppress(TimeoutError):
            while self.remaining > 0:
                async with asyncio.timeout(self.remaining):
                    await asyncio.sleep(self._interval)
                    await with_retries("lease", self.renew)
