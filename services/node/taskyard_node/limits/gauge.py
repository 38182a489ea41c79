"""One look at memory and processes, taken where the tasks run: in the node, or in its runner."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

from taskyard_node.limits import room, usage
from taskyard_node.limits.room import Room
from taskyard_node.limits.usage import TreeUsage


class Reading(NamedTuple):
    memory: Room
    processes: Room
    #: By the process that each is under.
    trees: dict[int, TreeUsage]

    @classmethod
    def take(cls, roots: Collection[int], sandboxed: bool = False) -> Self:
        trees = usage.trees(roots, sandboxed)
        return cls(room.memory(), room.processes(), trees)

    @classmethod
    def parse(cls, text: bytes) -> Self:
        memory, processes, trees = json.loads(text)
        return cls(Room(*memory), Room(*processes), {int(pid): TreeUsage(*use) for pid, use in trees.items()})


#: Raises OSError if it cannot look.
Gauge = Callable[[Collection[int]], Awaitable[Reading]]


def local_gauge(sandboxed: bool) -> Gauge:
    # It must neither queue behind other work, nor need a new thread when none can be started.
    thread = ThreadPoolExecutor(1, "gauge")

    async def read(roots: Collection[int]) -> Reading:
        return await asyncio.get_running_loop().run_in_executor(thread, Reading.take, roots, sandboxed)

    return read
