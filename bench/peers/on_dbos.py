"""DBOS on PostgreSQL. It keeps each workflow's inputs, status and output."""

import logging
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import psycopg
from dbos import DBOS, DBOSClient

from bench.peers.blocking import BlockingProducer
from bench.peers.board import noop
from bench.peers.database import fresh_database
from bench.peers.worker import worker
from bench.peers.workloads import SUBMITTERS, System, Workload

# By default a queue is polled once a second.
POLL_SECONDS = 0.01
# The client has no bulk call, but DBOS's SQL function takes a batch in one round trip.
ENQUEUE_ALL = "SELECT dbos.enqueue_workflow('noop', 'bench', ARRAY[to_json(p)]) FROM unnest(%s::text[]) p"
COUNT_COMPLETED = "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"


def tunings(workload: Workload) -> list[dict[str, int]]:
    return [{"slots": workload.slots}]


@asynccontextmanager
async def running(workload: Workload, folder: Path, board: Path, slots: int) -> AsyncIterator[System]:
    with ExitStack() as stack:
        url, processes = stack.enter_context(fresh_database(workload.database_delay))
        DBOS.migrate(url)
        client = DBOSClient(system_database_url=url, system_database_pool_size=SUBMITTERS)
        stack.callback(client.destroy)
        logging.getLogger("dbos").setLevel(logging.ERROR)  # It warns of each call that blocks the loop.
        connection = stack.enter_context(psycopg.connect(url, autocommit=True))
        pid = stack.enter_context(worker(folder, board, partial(work, url, slots)))
        yield BlockingProducer(
            workload,
            {"worker": pid} | processes,
            send=lambda payload: client.enqueue({"queue_name": "bench", "workflow_name": "noop"}, payload),
            send_batch=lambda payloads: connection.execute(ENQUEUE_ALL, [payloads]),
            count_completed=lambda: connection.execute(COUNT_COMPLETED).fetchone()[0],
        )


def work(url: str, slots: int) -> None:
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.workflow(name="noop")(noop)
    DBOS.launch()
    DBOS.register_queue("bench", worker_concurrency=slots, polling_interval_sec=POLL_SECONDS)
    threading.Event().wait()
