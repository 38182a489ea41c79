"""Retrying a stream through a scheduler's failover."""

import asyncio
import time

from taskyard._transport.channels import backoff
from taskyard.errors import Code, TaskyardError

_OUTAGE_SECONDS = 30


class Outage:
    """Rides out a failover, and gives up on a scheduler that stays away."""

    def __init__(self) -> None:
        self._began = self._resumed = -float("inf")
        self._pauses = backoff()

    async def wait_out(self, error: TaskyardError) -> None:
        now = time.monotonic()
        if now - self._resumed > _OUTAGE_SECONDS / 2:  # The last try ran for a good while, so it worked.
            self._began, self._pauses = now, backoff(0.05)
        if error.code is not Code.UNAVAILABLE or now - self._began > _OUTAGE_SECONDS:
            raise error
        await asyncio.sleep(next(self._pauses))
        self._resumed = time.monotonic()
