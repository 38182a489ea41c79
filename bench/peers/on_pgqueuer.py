"""pgqueuer, the fastest Python peer. It keeps a log of statuses, and no results."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import asyncpg
from pgqueuer import AsyncpgPoolDriver, Job, PgQueuer, Queries

from bench.peers.board import stamp
from bench.peers.database import fresh_database
from bench.peers.worker import worker
from bench.peers.workloads import SUBMITTERS, System, Workload


def tunings(workload: Workload) -> list[dict[str, int | None]]:
    """pgqueuer allows batches of at most half the slots."""
    usual = {"batch": workload.slots // 2, "slots": workload.slots, "connections": 1}
    if workload.database_delay:
        return [usual, usual | {"connections": 4}]
    return [usual, usual | {"slots": None}] if workload.slots > 100 else [usual]


class Producer:
    def __init__(self, pool: asyncpg.Pool, processes: dict[str, int]) -> None:
        self.pool = pool
        self.queries = Queries(AsyncpgPoolDriver(pool))
        self.processes = processes

    async def submit(self, payload: str) -> None:
        await self.queries.enqueue("noop", payload.encode())

    async def submit_batch(self, payloads: list[str]) -> None:
        count = len(payloads)
        await self.queries.enqueue(["noop"] * count, [payload.encode() for payload in payloads], [0] * count)

    async def is_drained(self) -> bool:
        return not await self.pool.fetchval("SELECT EXISTS (SELECT FROM pgqueuer)")

    async def completed(self) -> int:
        query = "SELECT count(DISTINCT job_id) FROM pgqueuer_log WHERE status = 'successful'"
        return await self.pool.fetchval(query)


@asynccontextmanager
async def running(
    workload: Workload, folder: Path, board: Path, **tuning: int | None
) -> AsyncIterator[System]:
    with fresh_database(workload.database_delay) as (url, processes):
        async with asyncpg.create_pool(url, min_size=SUBMITTERS, max_size=SUBMITTERS) as pool:
            await Queries(AsyncpgPoolDriver(pool)).install()
            with worker(folder, board, partial(work, url, **tuning)) as pid:
                yield Producer(pool, {"worker": pid} | processes)


async def work(url: str, batch: int, slots: int | None, connections: int) -> None:
    if connections > 1:
        pool = await asyncpg.create_pool(url, min_size=connections, max_size=connections)
        queue = PgQueuer.from_asyncpg_pool(pool)
    else:
        queue = PgQueuer.from_asyncpg_connection(await asyncpg.connect(url))

    @queue.entrypoint("noop")
    async def noop(job: Job) -> None:
        stamp(job.payload.decode())

    await queue.run(batch_size=batch, max_concurrent_tasks=slots)
