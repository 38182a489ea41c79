"""Land a task's commit on a branch, through the merge queue."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard.errors import not_now
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from taskyard_cli.connection import with_client
from taskyard_cli.display import short
from taskyard_cli.flags import TaskId, filled_option, option
from taskyard_cli.following import Follower
from taskyard_cli.output import note, show

app = typer.Typer()


@app.command()
@with_client
async def merge(
    client: AsyncClient,
    task_id: TaskId,
    into: Annotated[str, option("BRANCH", "The branch to land on. It must exist.")],
    verify: Annotated[list[str] | None, option("CMD", "A check besides the task's own. Repeatable.")] = None,
    commit: Annotated[str | None, filled_option("SHA", "Refuse unless this is the task's commit.")] = None,
    approval: Annotated[bool, typer.Option("--approval", help="Wait for `taskyard approve`.")] = False,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print the delivery's id and return.")
    ] = False,
) -> int:
    """Land a completed task's or pipeline's commit on a branch. The exit status is 0 only if it landed."""
    task = await client.get(task_id)
    name, found = short(task.id), task.result.commit_sha
    if task.status != TASK_STATUS_COMPLETED or not found:
        raise not_now(
            f"Task {name} has not completed with a commit: `taskyard get {name}` shows where it stands"
        )
    if commit and not found.startswith(commit.strip().lower()):
        raise not_now(f"The commit of task {name} is {found}: read it with `taskyard diff {name}`")
    request = MergeTaskRequest(id=task.id, into=into, commit_sha=found, verify=verify, approval=approval)
    delivery = (await client.call(request)).task
    if detach:
        show(delivery, delivery.id)
        return 0
    note(f"Task {delivery.id} lands {found[:12]} on {into}. Ctrl-C leaves it queued.", "dim")
    return await Follower(client, delivery.id, with_transcript=True).follow()
