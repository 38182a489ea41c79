"""Open a pull request with a task's work, and have it followed until it merges."""

import click

from taskyard import AsyncClient
from taskyard._support.enums import UNFINISHED
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, show
from taskyard_cli.parsing.flags import NON_EMPTY, option, switch, task_id_argument
from taskyard_cli.tasks.pull_requests import report, until_opened

_INTO = "The base branch. The default is the one that the task was submitted from."


@click.command()
@task_id_argument
@option("--into", "BRANCH", _INTO, type=NON_EMPTY)
@option("--title", "TEXT", "The title. The default is the prompt's first line.", type=NON_EMPTY)
@switch("--draft", "Open it as a draft.")
@switch("--detach -d", "Do not wait for it to be opened.")
@with_client
async def pr(
    client: AsyncClient, task_id: str, into: str | None, title: str | None, draft: bool, detach: bool
) -> int:
    """Open a pull request with the work of a task or pipeline, and print its address.

    A bridge opens it once the work has completed, and has the agent follow up on CI, reviews and conflicts.
    For one that is open this shows how it stands. If that is stuck, as at a cap, the bridge tries again.
    """
    task = await client.open_pull_request(task_id, into=into or "", title=title or "", draft=draft)
    if not detach:
        if task.status in UNFINISHED:
            note(f"Waiting for task {short(task.id)}. After Ctrl-C it still gets its pull request.", "dim")
        task = await until_opened(client, task.id)
    show(task, task.pull_request.url)
    return 0 if detach else report(task)
