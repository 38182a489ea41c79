"""Trying a step until it works."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from typing import TypeVar

import structlog

from taskyard._transport.channels import backoff
from taskyard.errors import Code, TaskyardError
from taskyard_integrations.contract import Declined

log = structlog.get_logger()
Value = TypeVar("Value")

_FIRST_SECONDS, _LONGEST_SECONDS = 0.25, 60.0


def cause_of(error: Exception) -> str:
    return error.message if isinstance(error, TaskyardError) else f"Unexpected {error!r:.300}"


class Backoff:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._waits = backoff(_FIRST_SECONDS, _LONGEST_SECONDS)

    async def after(self, error: Exception, step: str) -> None:
        """Log the error, and wait twice as long as the last time."""
        wait = next(self._waits)
        log.warning("retrying", step=step, cause=cause_of(error), seconds=round(wait, 1))
        await asyncio.sleep(wait)


async def with_retries(
    step: str, attempt: Callable[[], Awaitable[Value]], fatal: Container[Code] = ()
) -> Value:
    """Retry on any error but the `fatal` ones: one odd answer must not stop the other jobs."""
    waits = Backoff()
    while True:
        try:
            return await attempt()
        except Exception as error:
            if isinstance(error, Declined) or (isinstance(error, TaskyardError) and error.code in fatal):
                raise
            await waits.after(error, step)
