"""What commands do with a task that waits for a pick."""

import sys
from contextlib import redirect_stdout

from taskyard import AsyncClient
from taskyard.errors import TaskyardError, failed_precondition
from taskyard.v1.task_pb2 import Task
from taskyard_cli.output import candidates
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note
from taskyard_cli.tasks.terminal import has_terminal, read_reply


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
    while has_terminal() and (answer := await read_reply("Pick a number, or press Enter to decide later: ")):
        try:
            await client.pick(task_id, answer)
        except TaskyardError as error:
            note(error.message, "red")
        else:
            return
