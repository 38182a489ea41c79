"""Dispatch beside a huge backlog, restart with it, reads of a huge history, and long or wide dependencies."""

import statistics
import time

from bench.figures import Figure, memory_mb
from bench.inputs import ECHO_NODE, echo, fill, graph
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from taskyard.v1.task_service_pb2 import ListTasksRequest, TaskFilter
from tests.support.yard import Yard


async def rate(client, count):
    """The median of three runs, in tasks a second."""
    rates = []
    for _ in range(3):
        began = time.perf_counter()
        await client.wait((await fill(client, count, echo())).id)
        rates.append(count / (time.perf_counter() - began))
    return statistics.median(rates)


async def backlog(yard, client, size):
    alone = await rate(client, size // 50)
    for kind in range(100):
        await fill(client, size // 100, echo(needs=[f"absent-{kind}"]))
    beside = await rate(client, size // 50)
    note = f"{beside:,.0f} against {alone:,.0f} tasks/s"
    yield Figure(
        f"Dispatch beside {size:,} unrunnable tasks", 100 * beside / alone, "%", at_least=80, note=note
    )
    yield Figure("The scheduler's memory with them", memory_mb(yard.scheduler.pid), "MB", at_most=1000)
    yard.scheduler.kill()
    began = time.perf_counter()
    yard.scheduler.start(wait=False)
    await client.wait((await client.submit(echo())).id)
    yield Figure("From its restart to a completed task", time.perf_counter() - began, "s", at_most=10)


async def read_times(client, id):
    completed = ListTasksRequest(filter=TaskFilter(statuses=[TASK_STATUS_COMPLETED]))
    reads = {
        "get": lambda: client.get(id[:8]),
        "list": lambda: client.call(ListTasksRequest()),
        "list by status": lambda: client.call(completed),
        "status": client.status,
        "explain": lambda: client.explain(id),
    }
    medians = {}
    for name, read in reads.items():
        times = []
        for _ in range(50):
            began = time.perf_counter()
            await read()
            times.append(1000 * (time.perf_counter() - began))
        medians[name] = statistics.median(times)
    return medians


async def history(yard, client, size):
    early = await client.wait((await fill(client, 1000, echo())).id)
    few = await read_times(client, early.id)
    for _ in range(20):
        await client.wait((await fill(client, size // 20, echo())).id)
    for name, ms in (await read_times(client, early.id)).items():
        note = f"{few[name]:.2f} ms with 1,000"
        yield Figure(f"{name} with {size:,} finished", ms, "ms", at_most=min(20, 2 * few[name]), note=note)


async def graphs(yard, client, size):
    for name in ("chain", "fan-in"):
        took = []
        for count in (size // 1000, size // 100):
            specs, began = [echo(**links) for links in graph(name, count)], time.perf_counter()
            await client.wait((await client.submit_many(specs))[-1].id)
            took.append(time.perf_counter() - began)
        note = f"{took[1]:.2f} s against {took[0]:.2f} s"
        yield Figure(
            f"A {name} of {count:,} against a tenth of it", took[1] / took[0], "times", at_most=13, note=note
        )


async def run(options):
    for scenario in (graphs, backlog, history):
        with Yard(options.folder / scenario.__name__) as yard:
            yard.start().start_node(ECHO_NODE)
            async with yard.client() as client:
                async for figure in scenario(yard, client, 50_000 if options.quick else 1_000_000):
                    yield figure
