"""pgqueuer, the fastest Python peer. It keeps a log of statuses, and no results. Run, this is its worker."""

import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import asyncpg
import uvloop
from pgqueuer import AsyncpgPoolDriver, Job, PgQueuer, Queries

from bench.peers.board import VARIABLE, stamp
from bench.peers.database import fresh_database
from bench.peers.workloads import SUBMITTERS, System, Workload
from tests.support.programs import ROOT


class Tuning(NamedTuple):
    batch: int
    slots: int | None
    connections: int = 1

    def __str__(self) -> str:
        return f"batch {self.batch}, slots {self.slots or 'uncapped'}, connections {self.connections}"


def tunings(workload: Workload) -> list[Tuning]:
    """The settings to try; the best counts. pgqueuer allows batches of at most half the slots."""
    usual = Tuning(workload.slots // 2, workload.slots)
    if workload.database_delay:
        return [usual, usual._replace(connections=4)]
    return [usual, usual._replace(slots=None)] if workload.slots > 100 else [usual]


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
async def running(workload: Workload, folder: Path, board: Path, tuning: Tuning) -> AsyncIterator[System]:
    with fresh_database(workload.database_delay) as (url, processes):
        async with asyncpg.create_pool(url, min_size=SUBMITTERS, max_size=SUBMITTERS) as pool:
            await Queries(AsyncpgPoolDriver(pool)).install()
            command = [sys.executable, "-m", __name__, url, json.dumps(tuning)]
            environment = os.environ | {VARIABLE: str(board), "PYTHONPATH": str(ROOT)}
            with subprocess.Popen(command, cwd=folder, env=environment, stdout=sys.stderr) as worker:
                try:
                    yield Producer(pool, {"worker": worker.pid} | processes)
                finally:
                    worker.kill()


async def work(url: str, tuning: Tuning) -> None:
    if tuning.connections > 1:
        pool = await asyncpg.create_pool(url, min_size=tuning.connections, max_size=tuning.connections)
        queue = PgQueuer.from_asyncpg_pool(pool)
    else:
        queue = PgQueuer.from_asyncpg_connection(await asyncpg.connect(url))

    @queue.entrypoint("noop")
    async def noop(job: Job) -> None:
        stamp(job.payload.decode())

    await queue.run(batch_size=tuning.batch, max_concurrent_tasks=tuning.slots)


if __name__ == "__main__":
    uvloop.run(work(sys.argv[1], Tuning(*json.loads(sys.argv[2]))))
