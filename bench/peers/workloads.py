"""What is submitted, how, and when the clock stops."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

import psutil

from bench.figures import cpu_seconds, percentile
from bench.peers.board import payload

WARM_UP_TASKS = 64
BATCH = 500
SUBMITTERS = 32
IDLE_RATE = 20
LIMIT_SECONDS = 300


class System(Protocol):
    processes: dict[str, int]

    async def submit(self, payload: str) -> None: ...

    async def submit_batch(self, payloads: list[str]) -> None: ...

    async def is_drained(self) -> bool: ...

    async def completed(self) -> int: ...


# These return when each task was sent, if its latency is wanted.
Submitter = Callable[[System, list[str]], Awaitable[list[float] | None]]


async def in_batches(system: System, payloads: list[str]) -> None:
    for start in range(0, len(payloads), BATCH):
        await system.submit_batch(payloads[start : start + BATCH])


async def one_by_one(system: System, payloads: list[str]) -> None:
    waiting = iter(payloads)

    async def submitter() -> None:
        for each in waiting:
            await system.submit(each)

    await asyncio.gather(*(submitter() for _ in range(SUBMITTERS)))


async def when_idle(system: System, payloads: list[str]) -> list[float]:
    sent, start = [], time.monotonic()
    for number, each in enumerate(payloads):
        # The jitter keeps the samples out of step with any poller.
        await asyncio.sleep(max(0, start + (number + random.uniform(0, 0.5)) / IDLE_RATE - time.monotonic()))
        sent.append(time.monotonic())
        await system.submit(each)
    return sent


@dataclass(frozen=True)
class Workload:
    title: str
    submit: Submitter
    tasks: int
    # How many times as fast as the peer Taskyard should be.
    reach: float
    slots: int = 100
    database_delay: float = 0.0
    plain_stubs: bool = False


WORKLOADS = {
    "A": Workload("A: batches of 500, 100 slots", in_batches, 60_000, reach=2),
    "A1000": Workload("A with 1,000 slots", in_batches, 60_000, reach=2, slots=1000),
    "B": Workload("B: 32 single submitters", one_by_one, 10_000, reach=4),
    "B-unary": Workload("B through plain unary stubs", one_by_one, 10_000, reach=1, plain_stubs=True),
    "C": Workload("C: idle submit to start", when_idle, 200, reach=1),
    "A-delay": Workload("A, database 5 ms away", in_batches, 20_000, reach=2, database_delay=0.005),
}


@dataclass(frozen=True)
class Measurement:
    tasks_per_second: float
    latency_ms: dict[str, float]
    cpu_micros_per_task: dict[str, float]


async def measure(system: System, workload: Workload, board: "memoryview[float]") -> Measurement:
    """From the first submission until the system has recorded every task as complete."""
    payloads = [payload(number) for number in range(len(board))]
    warm_up, timed = payloads[:WARM_UP_TASKS], payloads[WARM_UP_TASKS:]
    async with asyncio.timeout(LIMIT_SECONDS):
        await one_by_one(system, warm_up)
        await _drain(system, board[:WARM_UP_TASKS])
        await asyncio.sleep(0.3)
        cpu_before, start = _cpu(system), time.monotonic()
        sent = await workload.submit(system, timed) or []
        await _drain(system, board)
        seconds, cpu_after = time.monotonic() - start, _cpu(system)
    if (completed := await system.completed()) != len(board):
        raise RuntimeError(f"{completed} of {len(board)} tasks are recorded as complete")
    waits = [(board[WARM_UP_TASKS + number] - moment) * 1000 for number, moment in enumerate(sent)]
    return Measurement(
        len(timed) / seconds,
        {f"p{rank}": percentile(waits, rank) for rank in (50, 99) if waits},
        {name: (cpu_after[name] - before) / len(timed) * 1e6 for name, before in cpu_before.items()},
    )


async def _drain(system: System, board: "memoryview[float]") -> None:
    for number in range(len(board)):
        while not board[number]:
            await _pause(system)
    while not await system.is_drained():
        await _pause(system)


async def _pause(system: System) -> None:
    for name, pid in system.processes.items():
        if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            raise RuntimeError(f"The {name} process exited")
    await asyncio.sleep(0.01)


def _cpu(system: System) -> dict[str, float]:
    return {"client": time.process_time()} | {
        name: cpu_seconds(pid) for name, pid in system.processes.items()
    }
