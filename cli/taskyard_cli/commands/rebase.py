"""Move finished work onto the branch as it is now, and check it again."""

from pathlib import Path

import click

from taskyard import AsyncClient
from taskyard.v1.pipeline_service_pb2 import RebaseTaskRequest
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, show, warn
from taskyard_cli.parsing.flags import NON_EMPTY, option, switch, task_id_argument
from taskyard_cli.tasks.following import Follower
from taskyard_cli.tasks.submission import resolve_local_references
from taskyard_common.landing import default_onto

_ONTO = "A branch, tag or commit. The default is the branch that the task was submitted from."
_EXECUTOR = "The agent for a conflict or a failed check. The default is the task's own."


@click.command()
@task_id_argument
@option("--onto", "REF", _ONTO, type=NON_EMPTY)
@option("--executor", "NAME", _EXECUTOR, type=NON_EMPTY)
@switch("--detach -d", "Print the new task's id and return.")
@with_client
async def rebase(
    client: AsyncClient, task_id: str, onto: str | None, executor: str | None, detach: bool
) -> int:
    """Rebase finished work as a new task, and follow that. The exit status is 0 only if it completed."""
    task = await client.get(task_id)
    spec = task.spec
    request = RebaseTaskRequest(
        id=task.id, onto=onto or default_onto(spec, task.checkpoint), executor=executor or ""
    )
    # The nodes may be on other machines, so the branch travels as it does with a submission.
    if request.onto and spec.repo.startswith("/") and Path(spec.repo).is_dir():
        await resolve_local_references(client, [place := TaskSpec(repo=spec.repo, ref=request.onto)])
        request.MergeFrom(RebaseTaskRequest(commit_sha=place.ref, source=place.source, git=place.git))
    else:
        request.onto = onto or ""
    answer = await client.call(request)
    made = answer.task
    if newer := answer.newer_follow_up:
        warn(f"Task {short(task.id)} has the follow-up {short(newer)}, whose work this leaves out")
    if detach:
        show(made, made.id)
        return 0
    note(f"Task {made.id}. Ctrl-C leaves it running.", "dim")
    return await Follower(client, made.id, with_transcript=True).follow()
