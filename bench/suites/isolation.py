"""What each isolation mode adds to starting and ending one process."""

import os
import time

from bench.figures import Figure, cpu_seconds, percentile
from taskyard_node.contract import Access
from taskyard_node.sandbox import Isolation


async def run(options):
    rounds = 10 if options.quick else 100
    (work := options.folder / "work").mkdir()
    access = Access(work, work, work, allow_hosts=["127.0.0.1"])
    for mode in ("sandbox", "host"):
        isolation = Isolation(mode, options.folder / mode)
        if problem := await isolation.problem():
            raise RuntimeError(problem)
        times, cpu_before = [], cpu_seconds(os.getpid())
        for _ in range(rounds):
            started = time.perf_counter()
            async with isolation.confine(access) as confinement, confinement.spawn(["true"]) as process:
                await process.wait()
            times.append(1000 * (time.perf_counter() - started))
        yield Figure(f"{mode}: one process, median", percentile(times, 50), "ms", at_most=60)
        yield Figure(
            f"{mode}: one process, CPU", 1000 * (cpu_seconds(os.getpid()) - cpu_before) / rounds, "ms"
        )
