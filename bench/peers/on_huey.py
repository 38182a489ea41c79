"""Huey on SQLite. It deletes a task as it takes it, and keeps the result until that is read."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from huey import SqliteHuey
from huey.api import TaskWrapper

from bench.peers.blocking import BlockingProducer
from bench.peers.board import noop
from bench.peers.worker import worker
from bench.peers.workloads import System, Workload

# By default an idle thread backs off from 0.1 s to 10 s.
POLL_SECONDS = 0.01


def tunings(workload: Workload) -> list[dict[str, int]]:
    """A slot is a thread. Many notice a task sooner, and few contend less for their one connection."""
    return [{"threads": workload.slots}, {"threads": 4}]


def new_task(folder: Path) -> TaskWrapper:
    return SqliteHuey("bench", filename=str(folder / "huey.db"), fsync=True, timeout=60).task()(noop)


@asynccontextmanager
async def running(workload: Workload, folder: Path, board: Path, threads: int) -> AsyncIterator[System]:
    task = new_task(folder)
    with closing(task.huey.storage), worker(folder, board, partial(work, folder, threads)) as pid:
        # Huey has no bulk insert: `map` commits each task.
        yield BlockingProducer(workload, {"worker": pid}, task, task.map, task.huey.result_count)


def work(folder: Path, threads: int) -> None:
    polling = {"initial_delay": POLL_SECONDS, "max_delay": POLL_SECONDS, "backoff": 1}
    new_task(folder).huey.create_consumer(workers=threads, periodic=False, **polling).run()
