"""Choose a candidate of a task with --best-of.

The task completes with that work, its dependents start, and candidates that still run are cancelled.
"""

import click

from taskyard import AsyncClient
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, show
from taskyard_cli.parsing.flags import argument


@click.command(help=__doc__)
@argument("task_id", "ID", "A candidate's id, or with CANDIDATE its task's.")
@argument("candidate", "[CANDIDATE]", "Its number in `taskyard compare`, or its id.", required=False)
@with_client
async def pick(client: AsyncClient, task_id: str, candidate: str | None) -> None:
    task = await client.pick(task_id, candidate or "")
    name = short(task.id)
    show(task, f"Task {name} has completed with the candidate {short(task.candidates.winner_id)}.")
    if task.result.patch_artifact_id:
        note(f"Next: taskyard merge {name} or taskyard fetch {name}", "dim")
