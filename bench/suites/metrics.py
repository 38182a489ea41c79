"""What metrics cost the scheduler: for each task, and at a scrape beside a huge backlog."""

import asyncio
import statistics
import time

from bench.figures import Figure, cpu_seconds, memory_mb
from bench.inputs import ECHO_NODE, echo, fill
from tests.observability.scraping import Scrape
from tests.support.yard import Yard, free_address

SCRAPES = 20


async def task_cost(scheduler, client, count):
    """The median of three runs, in microseconds of the scheduler's CPU."""
    costs = []
    for _ in range(3):
        before = cpu_seconds(scheduler.pid)
        await client.wait((await fill(client, count, echo())).id)
        costs.append(1e6 * (cpu_seconds(scheduler.pid) - before) / count)
    return statistics.median(costs)


async def scrapes(scheduler, client, size):
    for kind in range(100):
        await fill(client, size // 100, echo(needs=[f"absent-{kind}"], approval=kind % 10 == 0))
    times, before = [], cpu_seconds(scheduler.pid)
    for _ in range(SCRAPES):
        began = time.perf_counter()
        scrape = await asyncio.to_thread(Scrape, scheduler)
        times.append(1000 * (time.perf_counter() - began))
        assert scrape.sum("pending_tasks") == size
    cpu = 1000 * (cpu_seconds(scheduler.pid) - before) / SCRAPES
    note = f"{statistics.median(times):.0f} ms to answer"
    yield Figure(f"The scheduler's CPU for a scrape with {size:,} pending", cpu, "ms", at_most=50, note=note)
    yield Figure("Its memory with them", memory_mb(scheduler.pid), "MB", at_most=1000)


async def run(options):
    size = 50_000 if options.quick else 1_000_000
    for state, settings in (("off", {}), ("on", {"metrics_listen": free_address()})):
        with Yard(options.folder / f"metrics-{state}") as yard:
            scheduler = yard.start_scheduler(**settings)
            yard.start_gateway()
            yard.start_node(ECHO_NODE)
            async with yard.client() as client:
                cost = await task_cost(scheduler, client, 10_000 if options.quick else 20_000)
                yield Figure(f"The scheduler's CPU for a task, with metrics {state}", cost, "µs")
                if settings:
                    async for figure in scrapes(scheduler, client, size):
                        yield figure
