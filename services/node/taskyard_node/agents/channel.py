"""JSON lines to and from an agent's process, in bounded memory."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress

from taskyard._support.limits import KIB, MIB
from taskyard.v1.log_pb2 import LOG_KIND_STDERR, LOG_KIND_STDOUT
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED
from taskyard_node.agents.turn import Json, Turn
from taskyard_node.contract import AttemptFailed, Process
from taskyard_node.task_io.pipes import Tail, describe_exit

MAX_LINE_BYTES = 16 * MIB
_SECONDS_TO_EXIT = 10


class Channel:
    def __init__(self, name: str, process: Process, turn: Turn) -> None:
        self._name, self._process, self._turn = name, process, turn
        self._lines = self._split(process.stdout, watched=True)
        self.errors = Tail()
        self._reading_errors = asyncio.create_task(self._read_errors())

    def close(self) -> None:
        self._reading_errors.cancel()

    def send(self, message: Json) -> None:
        self.write(json.dumps(message) + "\n")

    def write(self, text: str) -> None:
        # No drain(): the silence watchdog catches an agent that stops reading.
        if not self._process.stdin.is_closing():
            self._process.stdin.write(text.encode())

    def end_input(self) -> None:
        self._process.stdin.close()

    async def receive(self) -> Json | None:
        """The next event, or None at the end. Other lines go to the log."""
        async for line in self._lines:
            text = line.decode(errors="replace")
            with suppress(ValueError, RecursionError):
                if isinstance(event := json.loads(text), dict):
                    return event
            await self._turn.log(LOG_KIND_STDOUT, text + "\n")
        return None

    async def expect(self) -> Json:
        """The next event of an agent that has not finished."""
        if (event := await self.receive()) is None:
            raise await self.died()
        return event

    async def finish(self) -> int:
        """Let an agent that has finished write its files and exit. One that lingers is not waited for."""
        self.end_input()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_EXIT):
                while await self._process.stdout.read(64 * KIB):
                    await asyncio.sleep(0)
                return await self.exit_status()
        return 0

    async def exit_status(self) -> int:
        status = await self._turn.with_watchdog(self._process.wait())
        await asyncio.shield(self._reading_errors)
        return status

    async def died(self) -> AttemptFailed:
        status = await self.exit_status()
        message = self.errors.after(f"{self._name} {describe_exit(status)} before it finished")
        return AttemptFailed(FAILURE_CODE_EXECUTOR_FAILED, message, result=self._turn.result(status))

    async def _read_errors(self) -> None:
        async for line in self._split(self._process.stderr, watched=False):
            text = line.decode(errors="replace") + "\n"
            self.errors.add(text)
            await self._turn.log(LOG_KIND_STDERR, text)

    async def _split(self, stream: asyncio.StreamReader, *, watched: bool) -> AsyncIterator[bytearray]:
        line, too_long = bytearray(), False
        while data := await (self._turn.with_watchdog(stream.read(MIB)) if watched else stream.read(MIB)):
            for index, piece in enumerate(data.split(b"\n")):
                if index:
                    if line:
                        yield line
                    line, too_long = bytearray(), False
                if not too_long:
                    line += piece
                if len(line) > MAX_LINE_BYTES:
                    line, too_long = bytearray(), True
                    await self._turn.notice(
                        f"Skipped a line of over {MAX_LINE_BYTES // MIB} MiB from {self._name}"
                    )
            await asyncio.sleep(0)  # Reading a full buffer does not yield.
        if line:
            yield line
