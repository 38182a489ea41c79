"""What a node adds: time around a sandboxed task, CPU for an in-process one, and memory under a flood."""

import asyncio
import statistics
import time

from bench.figures import Figure, cpu_seconds, memory_mb
from bench.inputs import LINE
from taskyard import TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from tests.support.repos import make_repo
from tests.support.yard import Yard

CONFIG = """
slots = 100
repos = ["{folder}/*"]
[executors.sh]
kind = "cmd"
argv = ["sh"]
[executors.nothing]
kind = "python"
function = "bench.suites.node:nothing"
"""


async def nothing(spec):
    return ""


async def run(options):
    quick, folder = options.quick, options.folder
    with Yard(folder / "yard") as yard:
        node = yard.start().start_node(CONFIG.format(folder=folder))
        async with yard.client() as client:
            yield await in_process_cpu(client, node, 5_000 if quick else 50_000)
            yield await overhead(client, folder, 20, 5 if quick else 30, at_most=300)
            yield await overhead(client, folder, 2_000 if quick else 50_000, 1 if quick else 5)
            yield await memory(client, node, 50 if quick else 1000)


async def complete(client, spec):
    task = await client.wait((await client.submit(spec)).id)
    if task.status != TASK_STATUS_COMPLETED:
        raise RuntimeError(task.failure.message)


async def in_process_cpu(client, node, count):
    before = cpu_seconds(node.pid, children=False)
    for _ in range(count // 5000):
        tasks = await client.submit_many([TaskSpec(executor="nothing", prompt="x" * 200)] * 5000)
    await client.wait(tasks[-1].id)
    used = cpu_seconds(node.pid, children=False) - before
    return Figure("Node CPU for an async function", used / count * 1e6, "µs", note="100 slots, gRPC included")


async def overhead(client, folder, files, runs, at_most=None):
    contents = {f"src/{n // 100}/file{n}.txt": f"{n} {LINE}\n" * 10 for n in range(files)}
    repo = await asyncio.to_thread(make_repo, folder / f"repo-{files}", contents)
    spec = TaskSpec(executor="sh", prompt="echo edited >> src/0/file0.txt", repo=str(repo), max_attempts=1)
    times = []
    for _ in range(runs + 1):  # The first fills the clone cache.
        began = time.perf_counter()
        await complete(client, spec)
        times.append((time.perf_counter() - began) * 1000)
    return Figure(
        f"Sandboxed one-line edit, {files:,} files",
        statistics.median(times[1:]),
        "ms",
        at_most=at_most,
        note=f"submit to result, median of {runs}; {times[0]:,.0f} ms with a cold cache",
    )


async def memory(client, node, megabytes):
    flood = TaskSpec(executor="sh", prompt=f"yes '{LINE}' | head -c {megabytes * 10**6}", max_attempts=1)
    began, peak = time.perf_counter(), 0
    running = asyncio.create_task(complete(client, flood))
    while not running.done():
        peak = max(peak, memory_mb(node.pid))
        await asyncio.sleep(0.02)
    await running
    note = f"redacted and stored in {time.perf_counter() - began:.0f} s"
    return Figure(f"Peak node memory, {megabytes:,} MB of output", peak, "MB", at_most=200, note=note)
