"""One run: load, faults, a quiet time to drain, and the verdict."""

import asyncio
from contextlib import AsyncExitStack

from tests.chaos.faults import OVERLAP, inflict
from tests.chaos.history import check
from tests.chaos.load import Load
from tests.support.waiting import PATIENCE


async def trial(cluster, faults, *, seed, tasks, rate, overlap=OVERLAP, tell=print):
    """What was seen, and by promise how it was broken."""
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(cluster.client(number)) for number in range(2)]
        for client in clients:
            await client.status()
        load = Load(clients, seed, rate)
        history = load.history
        watching, submitting = asyncio.create_task(load.watch()), asyncio.create_task(load.submit())
        stack.callback(watching.cancel)
        stack.callback(submitting.cancel)

        def tell_with_count(text):
            tell(f"{len(history.acknowledged):>7,} tasks, {text}")

        await inflict(cluster, faults, load.progress, tell_with_count, overlap)
        await _reach(tasks, history)
        load.stopping = True
        await asyncio.wait([submitting], timeout=PATIENCE)
        await load.drain(PATIENCE)
        await load.read_the_end(PATIENCE)
        errors = [
            repr(each.exception()) for each in (watching, submitting) if each.done() and each.exception()
        ]
        if not submitting.done():
            errors.append("a call never returned")
    history.executions = set(cluster.journal.read_text().splitlines())
    return history, check(history) | {"client errors": errors, "crashes": list(cluster.complaints())}


async def _reach(tasks, history):
    """Gives up if nothing more is acknowledged."""
    still = 0
    while (count := len(history.acknowledged)) < tasks and still < PATIENCE:
        await asyncio.sleep(1)
        still = still + 1 if len(history.acknowledged) == count else 0
