"""Feeding a confined process and reading what it prints, in bounded memory."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable
from contextlib import suppress

from taskyard._support.limits import KIB
from taskyard_node.contract import Process

Sink = Callable[[str], Awaitable[None]]


class Tail:
    """The end of a stream of text."""

    def __init__(self, length: int = 32 * KIB) -> None:
        self._length = length
        self.text = ""

    def add(self, text: str) -> None:
        self.text = (self.text + text)[-self._length :]

    def after(self, message: str) -> str:
        """The message, and then the last line if there is one."""
        last = self.text.strip().rpartition("\n")[2]
        return f"{message}: {last}" if last else message


async def communicate(process: Process, text: str, on_stdout: Sink, on_stderr: Sink) -> int:
    """Write the text, pass on all output, and give the exit status."""
    feeding = asyncio.create_task(_feed(process.stdin, text))
    reading = [
        asyncio.create_task(_read(process.stdout, on_stdout)),
        asyncio.create_task(_read(process.stderr, on_stderr)),
    ]
    try:
        await asyncio.gather(*reading)
        return await process.wait()
    finally:
        for task in (feeding, *reading):
            task.cancel()


def describe_exit(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


async def _feed(stdin: asyncio.StreamWriter, text: str) -> None:
    with suppress(ConnectionError):  # A command need not read its input.
        stdin.write(text.encode())
        await stdin.drain()
    stdin.close()


async def _read(stream: asyncio.StreamReader, sink: Sink) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    while data := await stream.read(64 * KIB):
        await sink(decoder.decode(data))
        await asyncio.sleep(0)  # Reading a full buffer does not yield, and heartbeats must get a turn.
    if rest := decoder.decode(b"", final=True):
        await sink(rest)
