"""One run: load, faults, a quiet time to drain, and the verdict."""

import asyncio
from contextlib import AsyncExitStack

from tests.chaos.faults import OVERLAP, inflict
from tests.chaos.load import Load
from tests.support.waiting import PATIENCE

# With no event through so many faults, the run ends, and its totals show it.
_FUTILE_FAULTS = 100


async def trial(
    cluster, faults, *, seed, count, tasks, rate, work=Load, overlap=OVERLAP, patience=PATIENCE, tell=print
):
    """Goes on until there have been `count` faults and `tasks` tasks. Gives the load and the verdict."""
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(cluster.client(number)) for number in range(2)]
        for client in clients:
            await client.status()
        load = work(cluster, clients, seed, rate)
        history = load.history
        watching, submitting = asyncio.create_task(load.watch()), asyncio.create_task(load.submit())
        stack.callback(watching.cancel)
        stack.callback(submitting.cancel)

        def tell_with_count(text):
            tell(f"{len(history.acknowledged):>7,} tasks, {text}")

        def until_enough():
            sizes = []
            for fault in faults:
                sizes.append(load.progress())
                stalled = len(sizes) > _FUTILE_FAULTS and sizes[-1] == sizes[-_FUTILE_FAULTS]
                if stalled or (len(history.faults) >= count and len(history.acknowledged) >= tasks):
                    return
                history.faults.append(fault.kind)
                yield fault

        await inflict(cluster, until_enough(), load, tell_with_count, overlap)
        load.stopping = True
        before = None
        while not submitting.done() and before != (before := load.progress()):
            await asyncio.wait([submitting], timeout=patience)
        draining = asyncio.create_task(load.drain(patience))
        await asyncio.wait([draining])
        await load.read_the_end(patience)
        ended = [each for each in (watching, submitting, draining) if each.done()]
        errors = [repr(each.exception()) for each in ended if each.exception()]
        if not submitting.done():
            errors.append("a call never returned")
    return load, load.verdict() | {"client errors": errors, "crashes": list(cluster.complaints())}
