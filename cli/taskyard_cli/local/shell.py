"""Joins the user's terminal to a shell in a task's isolation."""

import asyncio
import os
import shutil
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from taskyard_node.contract import Confinement
from taskyard_node.sandbox.process import PYTHON

_SHELL = "exec $(command -v bash || echo sh)"
# The shell gets a terminal of its own in there. With the user's own, it could type into the outer shell.
_ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"


async def run_shell(confinement: Confinement) -> int:
    """Gives its exit status. Without a terminal it runs the commands on standard input."""
    argv, env = ["/bin/sh", "-c", _SHELL], {}
    if is_interactive := sys.stdin.isatty():
        columns, lines = shutil.get_terminal_size()
        argv[2] = f"stty cols {columns} rows {lines}; {_SHELL}"
        argv = [str(PYTHON), "-I", "-S", "-c", _ON_A_TERMINAL, *argv]
        env = {"TERM": os.environ.get("TERM", "dumb")}
    async with confinement.spawn(argv, env=env) as process:
        with _raw(is_interactive):
            typing = asyncio.create_task(_type_into(process.stdin))
            try:
                await asyncio.gather(
                    _show(process.stdout, sys.stdout.buffer), _show(process.stderr, sys.stderr.buffer)
                )
            finally:
                typing.cancel()
        return await process.wait()


async def _type_into(shell: asyncio.StreamWriter) -> None:
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    try:
        with suppress(ConnectionError):
            while True:
                with suppress(PermissionError):  # A plain file cannot be waited for, and need not be.
                    loop.add_reader(0, typed.set)
                    await typed.wait()
                    loop.remove_reader(0)
                    typed.clear()
                if not (data := os.read(0, 2**16)):
                    break
                shell.write(data)
                await shell.drain()
    finally:
        loop.remove_reader(0)
        shell.close()


async def _show(stream: asyncio.StreamReader, where: BinaryIO) -> None:
    while data := await stream.read(2**16):
        where.write(data)
        where.flush()


@contextmanager
def _raw(is_wanted: bool) -> Iterator[None]:
    before = termios.tcgetattr(0) if is_wanted else None
    try:
        if before:
            tty.setraw(0)
        yield
    finally:
        if before:
            termios.tcsetattr(0, termios.TCSADRAIN, before)
