"""Procrastinate on PostgreSQL. It keeps each job's arguments, status and events, and no results."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from procrastinate import App, PsycopgConnector

from bench.peers.board import stamp
from bench.peers.database import fresh_database
from bench.peers.worker import worker
from bench.peers.workloads import System, Workload

# Larger pools are slower.
PRODUCER_CONNECTIONS = 4
WORKER_CONNECTIONS = 2


def tunings(workload: Workload) -> list[dict[str, int]]:
    return [{"slots": workload.slots}]


def new_app(url: str, connections: int) -> App:
    app = App(connector=PsycopgConnector(conninfo=url, min_size=connections, max_size=connections))

    @app.task(name="noop")
    async def noop(payload: str) -> None:
        stamp(payload)

    return app


class Producer:
    def __init__(self, app: App, processes: dict[str, int]) -> None:
        self.task = app.tasks["noop"]
        self.query = app.connector.execute_query_one_async
        self.processes = processes

    async def submit(self, payload: str) -> None:
        await self.task.defer_async(payload=payload)

    async def submit_batch(self, payloads: list[str]) -> None:
        await self.task.batch_defer_async(*({"payload": payload} for payload in payloads))

    async def is_drained(self) -> bool:
        return not await self._count("status IN ('todo', 'doing')")

    async def completed(self) -> int:
        return await self._count("status = 'succeeded'")

    async def _count(self, condition: str) -> int:
        return (await self.query(f"SELECT count(*) FROM procrastinate_jobs WHERE {condition}"))["count"]


@asynccontextmanager
async def running(workload: Workload, folder: Path, board: Path, slots: int) -> AsyncIterator[System]:
    with fresh_database(workload.database_delay) as (url, processes):
        async with new_app(url, PRODUCER_CONNECTIONS).open_async() as app:
            await app.schema_manager.apply_schema_async()
            with worker(folder, board, partial(work, url, slots)) as pid:
                yield Producer(app, {"worker": pid} | processes)


async def work(url: str, slots: int) -> None:
    async with new_app(url, WORKER_CONNECTIONS).open_async() as app:
        await app.run_worker_async(concurrency=slots)
