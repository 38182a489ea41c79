"""Drives a peer whose client blocks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench.peers.workloads import SUBMITTERS, Workload, one_by_one

_threads = ThreadPoolExecutor(SUBMITTERS)


@dataclass
class BlockingProducer:
    workload: Workload
    processes: dict[str, int]
    send: Callable[[str], object]
    send_batch: Callable[[list[str]], object]
    count_completed: Callable[[], int]
    submitted: int = 0

    async def submit(self, payload: str) -> None:
        self.submitted += 1
        if self.workload.submit is one_by_one:
            await asyncio.get_running_loop().run_in_executor(_threads, self.send, payload)
        else:
            self.send(payload)  # The hop to a thread would count as the peer's latency.

    async def submit_batch(self, payloads: list[str]) -> None:
        self.submitted += len(payloads)
        self.send_batch(payloads)

    async def is_drained(self) -> bool:
        return self.count_completed() >= self.submitted

    async def completed(self) -> int:
        return self.count_completed()
