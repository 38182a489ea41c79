"""Waiting on conditions. Limits are generous because they only matter when a test fails."""

import asyncio
import inspect
import time

PATIENCE = 90


def until(condition, what="the condition", timeout=PATIENCE):
    """The first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


async def eventually(condition, what="the condition", timeout=PATIENCE):
    """Like until, without blocking the event loop. The condition may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        await asyncio.sleep(0.02)
