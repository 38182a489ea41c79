"""Running coroutines that live and die together."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Enough calls in flight to hide the round trips and share commits.
_AT_ONCE = 16


async def until_first_ends(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run all until one returns or raises, then cancel the rest. Its error is raised as it is."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()


async def overlapped(
    function: Callable[[Item], Coroutine[Any, Any, Outcome]], items: Iterable[Item]
) -> AsyncGenerator[Outcome, None]:
    """Each item's outcome in order, while the next few are under way. An error cancels those."""
    calls = (asyncio.create_task(function(item)) for item in items)
    running = deque(islice(calls, _AT_ONCE))
    try:
        while running:
            yield await running[0]
            running.popleft()
            running.extend(islice(calls, 1))
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
