"""Reading a reply from whoever follows a task."""

import asyncio
import os
import sys

from taskyard_cli.shared_flags import shared


def has_terminal() -> bool:
    """A job in the background would be stopped for reading."""
    if shared.json or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # It is not this process's controlling terminal, so no such rule applies.
        return True


async def read_reply(question: str) -> str:
    print(question, end="", file=sys.stderr, flush=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline().strip()
