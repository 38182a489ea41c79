"""The processes that run worker.py. Starting one costs a hundred answers, so they are reused.

A submitter's pattern can backtrack for hours and hold the GIL, which is why the node does not validate.
"""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from taskyard._support.limits import MIB

_PROGRAM = Path(__file__).with_name("worker.py")
_LONGEST_VERDICT = 32 * MIB
_IDLE_SECONDS = 30
# After this a question gets a process of its own, so that slow schemas cannot hold up the rest.
_QUEUE_SECONDS = 2


class ValidatorPool:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(min(os.cpu_count() or 1, 4))
        # Each with the task that ends it if it stays idle, or when the node stops.
        self._idle: dict[Process, asyncio.Task[None]] = {}

    async def ask(self, question: dict[str, str]) -> dict[str, Any] | None:
        """The verdict, or None if the process ran out of CPU time."""
        async with self._turn():
            process, line = await self._take(), b""
            assert process.stdin and process.stdout
            try:
                process.stdin.write(json.dumps(question).encode() + b"\n")
                line = await process.stdout.readline()
            finally:
                if line.endswith(b"\n"):
                    self._idle[process] = asyncio.create_task(self._retire(process))
                else:
                    _kill(process)
        return json.loads(line) if line.endswith(b"\n") else None

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        has_turn = False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_QUEUE_SECONDS):
                    has_turn = await self._turns.acquire()
            yield
        finally:
            if has_turn:
                self._turns.release()

    async def _take(self) -> Process:
        while self._idle:
            process, retiring = self._idle.popitem()
            retiring.cancel()
            if process.returncode is None:
                return process
        return await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            _PROGRAM,
            stdin=PIPE,
            stdout=PIPE,
            limit=_LONGEST_VERDICT,
            start_new_session=True,
        )

    async def _retire(self, process: Process) -> None:
        try:
            await asyncio.sleep(_IDLE_SECONDS)
        finally:
            if self._idle.get(process) is asyncio.current_task():
                del self._idle[process]
                _kill(process)
                await process.wait()


def _kill(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
