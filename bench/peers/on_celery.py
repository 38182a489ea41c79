"""Celery on Redis. It keeps each result for a day, and forgets the task."""

import os
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from celery import Celery
from celery.exceptions import SecurityWarning

from bench.peers.blocking import BlockingProducer
from bench.peers.board import noop
from bench.peers.database import fresh_redis
from bench.peers.worker import worker
from bench.peers.workloads import SUBMITTERS, System, Workload


def tunings(workload: Workload) -> list[dict[str, int]]:
    """A slot is a thread, and fewer threads contend less."""
    return [{"threads": workload.slots}, {"threads": 16}]


def new_app(url: str) -> Celery:
    # These would override the addresses below, and draw the load to a real installation.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("bench", broker=f"{url}/0", backend=f"{url}/1")
    # With late acknowledgement a task outlives its worker, as it does in Taskyard.
    app.conf.update(task_acks_late=True, worker_prefetch_multiplier=0, broker_pool_limit=SUBMITTERS)
    app.task(noop, name="noop", shared=False)
    return app


@asynccontextmanager
async def running(workload: Workload, folder: Path, board: Path, threads: int) -> AsyncIterator[System]:
    with fresh_redis(folder) as (url, processes), new_app(url) as app:
        task = app.tasks["noop"]

        def send(payload: str) -> None:
            task.delay(payload)  # Not returned: the handle has to be dropped on the thread that made it.

        def send_batch(payloads: list[str]) -> None:
            with app.producer_or_acquire() as producer, producer.batch(max_size=len(payloads)):
                for payload in payloads:
                    task.apply_async((payload,), producer=producer)

        with worker(folder, board, partial(work, url, threads)) as pid:
            processes = {"worker": pid} | processes
            yield BlockingProducer(workload, processes, send, send_batch, app.backend.client.dbsize)


def work(url: str, threads: int) -> None:
    warnings.simplefilter("ignore", SecurityWarning)  # A paragraph at each start as root.
    pool = ["--pool=threads", f"--concurrency={threads}"]
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    new_app(url).worker_main(["--quiet", "worker", "--loglevel=ERROR", *pool, *alone])
