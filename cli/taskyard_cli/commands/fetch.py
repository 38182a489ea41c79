"""Make a local branch of a task's commit.

A task with no result gives its latest checkpoint. It prints the branch's name.
"""

from pathlib import Path

import click

from taskyard import AsyncClient
from taskyard.errors import failed_precondition
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, show, warn
from taskyard_cli.parsing.flags import option, task_id_argument
from taskyard_cli.tasks.fetching import checkout_for, make_branch


@click.command(help=__doc__)
@task_id_argument
@option("--branch", "NAME", "The branch to make or move forward, if not taskyard/ID.", default="")
@with_client
async def fetch(client: AsyncClient, task_id: str, branch: str) -> None:
    task = await client.get(task_id)
    name = short(task.id)
    if not task.spec.repo:
        raise failed_precondition(
            f"Task {name} has no repository, and so no commit: see `taskyard artifacts {name}`"
        )
    work = task.result if task.result.commit_sha else task.checkpoint
    if not work.commit_sha:
        raise failed_precondition(
            f"Task {name} has made no commit: `taskyard get {name}` shows where it stands"
        )
    if not task.result.commit_sha:
        warn(f"Task {name} has no result: this is its latest checkpoint")
    branch = branch or f"taskyard/{name}"
    checkout = await checkout_for(task, Path.cwd())
    await make_branch(client, checkout, branch, work.commit_sha, work.bundle_artifact_id)
    note(f"Fetched {work.commit_sha[:12]} into {checkout.top}")
    show({"branch": branch, "commit_sha": work.commit_sha, "repo": str(checkout.top)}, branch)
