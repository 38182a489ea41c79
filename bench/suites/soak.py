"""Memory and file descriptors of all three services over a quarter of an hour of work and reconnections."""

import asyncio
import itertools
import statistics
import time
from contextlib import ExitStack

import psutil

from bench.figures import Figure
from bench.inputs import echo
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.yard import Yard

BATCH = [echo()] * 20


def add_arguments(parser):
    parser.add_argument("--minutes", type=float, help="by default 15, or a quarter with --quick")


async def run(options):
    seconds = 60 * (options.minutes or (0.25 if options.quick else 15))
    with ExitStack() as stack:
        server = stack.enter_context(Postgres())
        yard = stack.enter_context(Yard(options.folder / "yard", keep_tasks_days=60 / 86_400))
        targets = (server.address, yard.scheduler_address, yard.address)
        database, scheduler, gateway = proxies = [stack.enter_context(Proxy(each)) for each in targets]
        services = {
            "scheduler": yard.start_scheduler(database=server.url(address=database.address)),
            "gateway": yard.start_gateway(schedulers=scheduler.address),
            "node": yard.start_node(address=gateway.address),
        }
        samples, end = {name: [] for name in services}, time.monotonic() + seconds
        working = asyncio.create_task(work(yard, gateway.address, end))
        drops = itertools.cycle(proxies)
        while not working.done():
            await asyncio.wait([working], timeout=1.5)
            for name, service in services.items():
                process = psutil.Process(service.pid)
                memory = process.memory_info()  # The kernel may drop shared pages, which would hide growth.
                samples[name].append(((memory.rss - memory.shared) / 1e6, process.num_fds()))
            next(drops).drop()
        yield Figure("Tasks completed", await working, note=f"{len(samples['node']):,} links dropped")
    for name, taken in samples.items():
        memory, descriptors = zip(*taken, strict=True)
        yield growth(f"Growth of the {name}'s memory", memory, "MB", 5)
        yield growth(f"Growth of the {name}'s open files", descriptors, "", 2)


async def work(yard, address, end):
    """Each round is a new client, which leaves a watch behind."""
    completed = 0
    while time.monotonic() < end:
        async with yard.client(address=address) as client:
            tasks = await client.submit_many(BATCH)
            await anext(client.watch(tasks[0].id))
            await client.wait(tasks[-1].id)
        completed += len(tasks)
        await asyncio.sleep(0.2)
    return completed


def growth(measure, values, unit, most):
    """From the second quarter, when caches have filled, to the last."""
    quarter = max(len(values) // 4, 1)
    early, late = statistics.median(values[quarter : 2 * quarter]), statistics.median(values[-quarter:])
    return Figure(measure, late - early, unit, at_most=most, note=f"from {early:.0f} to {late:.0f}")
