"""What commands do with a task that waits for a pick."""

import asyncio
import os
import sys
from contextlib import redirect_stdout

from taskyard import AsyncClient
from taskyard.errors import TaskyardError, failed_precondition
from taskyard.v1.task_pb2 import Task
from taskyard_cli.output import candidates
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note
from taskyard_cli.shared_flags import shared


def require_pick(task: Task) -> None:
    if task.candidates.task_ids and not task.candidates.winner_id:
        name = short(task.id)
        raise failed_precondition(
            f"No candidate of task {name} has won: see `taskyard compare {name}`, then pick or name one"
        )


async def offer_pick(client: AsyncClient, task_id: str) -> None:
    """Show the candidates, and on a terminal ask. A pick from elsewhere ends the question."""
    with redirect_stdout(sys.stderr):
        candidates.print_table(await client.compare(task_id))
    while _has_terminal() and (answer := await _ask("Pick a number, or press Enter to decide later: ")):
        try:
            await client.pick(task_id, answer)
        except TaskyardError as error:
            note(error.message, "red")
        else:
            return


def _has_terminal() -> bool:
    """A job in the background would be stopped for reading."""
    if shared.json or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # It is not this process's controlling terminal, so no such rule applies.
        return True


async def _ask(question: str) -> str:
    print(question, end="", file=sys.stderr, flush=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline().strip()
