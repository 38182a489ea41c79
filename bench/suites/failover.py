"""How long each failure holds work up, with default settings: PostgreSQL, two schedulers, two gateways."""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from bench.figures import Figure
from taskyard import TaskSpec
from taskyard.v1.event_pb2 import EVENT_TYPE_PICKED_UP
from tests.scheduler.failover.pair import Pair
from tests.support.postgres import Postgres
from tests.support.yard import Yard

ECHO = TaskSpec(executor="echo", prompt="hello")


async def run(options):
    runs, release = 1 if options.quick else 5, options.folder / "release"
    with Postgres() as server, Yard(options.folder / "yard", database=server.url()) as yard:
        pair = Pair(yard, gateways=2)
        node = pair.start_node()
        async with pair.client() as client:
            for verb, signal, target in (
                ("killing", SIGKILL, 2),
                ("freezing", SIGSTOP, 10),
                ("stopping", SIGTERM, 2),
            ):
                times = [await lose_leader(pair, client, signal) for _ in range(runs)]
                yield worst(f"Dispatch resumes after {verb} the leader", times, target)
            yield await roll(pair, client, release)
            for what, signal, target in (("A killed node's", SIGKILL, 14), ("A handed-back", SIGTERM, 1)):
                times = []
                for _ in range(runs):
                    seconds, node = await lose_node(pair, client, node, signal, release)
                    times.append(seconds)
                yield worst(f"{what} task starts elsewhere", times, target)
            yield await with_backlog(pair, client, 20_000 if options.quick else 100_000)


async def with_backlog(pair, client, count):
    """The next leader first loads every unfinished task."""
    for _ in range(count // 10_000):
        await client.submit_many([TaskSpec(executor="absent", prompt="x" * 200)] * 10_000)
    seconds = await lose_leader(pair, client, SIGKILL)
    return Figure(f"Dispatch resumes after killing the leader, {count:,} tasks waiting", seconds, "s")


def worst(measure, times, target):
    note = f"worst of {len(times)}; median {statistics.median(times):.2f} s"
    return Figure(measure, max(times), "s", at_most=target, note=note)


async def complete(client):
    await client.wait((await client.submit(ECHO)).id)


async def lose_leader(pair, client, signal):
    """From the signal until a new task has been submitted, run and seen to complete."""
    leader, standby = pair.leader_and_standby()
    await complete(client)
    began, takeovers = time.perf_counter(), standby.output().count('"leading"')
    leader.signal(signal)
    while True:
        taken_over = standby.output().count('"leading"') > takeovers
        await complete(client)
        if taken_over:
            break
    seconds = time.perf_counter() - began
    if signal == SIGSTOP:
        leader.signal(SIGCONT)
    else:
        leader.process.wait()
        leader.start()
    return seconds


async def started(client, task, run):
    async for event in client.watch(task.id):
        if event.type == EVENT_TYPE_PICKED_UP and event.run == run:
            return


@asynccontextmanager
async def holding(client, release, count):
    tasks = await client.submit_many([TaskSpec(executor="hold", prompt=str(release))] * count)
    await started(client, tasks[-1], 1)
    yield tasks
    release.touch()
    tasks[:] = [await client.wait(task.id) for task in tasks]
    release.unlink()


async def roll(pair, client, release):
    async with holding(client, release, 10) as tasks:
        rolling, short = asyncio.create_task(asyncio.to_thread(pair.restart_in_turn)), []
        while not rolling.done():
            short.append(await client.wait((await client.submit(ECHO)).id))
        await rolling
    reruns = sum(task.runs - 1 for task in tasks)
    resent = sum(task.runs - 1 for task in short)
    note = f"of {len(tasks)} long and {len(short):,} short tasks"
    return Figure("Runs repeated in a rolling restart", reruns + resent, at_most=0, note=note)


async def lose_node(pair, client, node, signal, release):
    async with holding(client, release, 1) as (task,):
        other = await asyncio.to_thread(pair.start_node)
        began = time.perf_counter()
        node.signal(signal)
        await started(client, task, 2)
        seconds = time.perf_counter() - began
    return seconds, other
