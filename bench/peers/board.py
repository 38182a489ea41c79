"""When each task started, in shared memory, so that watching progress costs the system under test nothing."""

import mmap
import os
import time
from functools import cache
from pathlib import Path

from taskyard import TaskSpec

VARIABLE = "BENCH_BOARD"


def open_board(path: Path) -> "memoryview[float]":
    with path.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def new_board(path: Path, tasks: int) -> "memoryview[float]":
    path.write_bytes(bytes(8 * tasks))
    return open_board(path)


def payload(number: int) -> str:
    """200 bytes that name a cell of the board."""
    return f"{number:08d}{os.urandom(96).hex()}"


@cache
def _workers_board() -> "memoryview[float]":
    return open_board(Path(os.environ[VARIABLE]))


def stamp(payload: str) -> None:
    _workers_board()[int(payload[:8])] = time.monotonic()


async def execute(spec: TaskSpec) -> str:
    """Taskyard's executor."""
    stamp(spec.prompt)
    return "done"


def noop(payload: str) -> str:
    """The same task for a peer that runs it on a thread."""
    stamp(payload)
    return "done"
