"""Land a task's commit on a branch, through the merge queue."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import click

from taskyard import AsyncClient
from taskyard.errors import failed_precondition
from taskyard.redaction import guesser
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest
from taskyard.v1.task_pb2 import BLOCKER_KIND_APPROVAL, BLOCKER_KIND_NO_NODE, TASK_STATUS_COMPLETED, Task
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, one_line, show, warn
from taskyard_cli.parsing.flags import NON_EMPTY, option, switch, task_id_argument
from taskyard_cli.tasks.following import Follower
from taskyard_cli.tasks.picking import require_pick
from taskyard_common.landing import DELIVERY_LABEL, gains, gains_in_full

_PREVIEW_SECONDS = 30
_RESOLVE = "On a conflict or a failed check, rebase the work and have its agent fix it."
_INTO = "The branch to land on. The default is the one that the task was submitted from."


@click.command()
@task_id_argument
@option("--into", "BRANCH", _INTO, type=NON_EMPTY)
@switch("--create", "Make the branch if it does not exist.")
@switch("--resolve", _RESOLVE)
@option("--verify", "CMD", "A check besides the task's own. Repeatable.", multiple=True)
@option("--commit", "SHA", "Refuse unless this is the task's commit.", type=NON_EMPTY)
@switch("--approval", "Wait for `taskyard approve`.")
@switch("--dry-run", "Only show what the branch would gain.")
@switch("--detach -d", "Print the delivery's id and return.")
@with_client
async def merge(
    client: AsyncClient,
    task_id: str,
    into: str | None,
    create: bool,
    resolve: bool,
    verify: Sequence[str],
    commit: str | None,
    approval: bool,
    dry_run: bool,
    detach: bool,
) -> int:
    """Land a completed task's or pipeline's commit on a branch. The exit status is 0 only if it landed."""
    task = await client.get(task_id)
    require_pick(task)
    name, found = short(task.id), task.result.commit_sha
    if task.status != TASK_STATUS_COMPLETED or not found:
        raise failed_precondition(
            f"Task {name} has not completed with a commit: `taskyard get {name}` shows where it stands"
        )
    if commit and not found.startswith(commit.strip().lower()):
        raise failed_precondition(
            f"The commit of task {name} is {found}: read it with `taskyard diff {name}`"
        )
    request = MergeTaskRequest(
        id=task.id,
        into=into or "",
        commit_sha=found,
        verify=verify,
        approval=approval,
        create=create,
        dry_run=dry_run,
        resolve=resolve,
    )
    answer = await client.call(request)
    delivery = answer.task
    if newer := answer.newer_follow_up:
        warn(f"Task {name} has the follow-up {short(newer)}, whose work this leaves out: merge that too")
    if not (detach or dry_run):
        branch = one_line(delivery.spec.step.into)
        note(f"Task {delivery.id} lands {found[:12]} on {branch}. Ctrl-C leaves it queued.", "dim")
    if delivery.spec.approval:
        delivery = await _previewed(client, delivery)
        _print_gains(delivery)
    if detach:
        if delivery.blocker.kind == BLOCKER_KIND_APPROVAL:
            note(guesser.text(delivery.blocker.message), "yellow")
        show(delivery, delivery.id)
        return 0
    status = await Follower(client, delivery.id, with_transcript=True).follow()
    if dry_run:
        _print_gains(await client.get(delivery.id))
    return status


async def _previewed(client: AsyncClient, delivery: Task) -> Task:
    """So that an approval which follows this command covers what the command has printed."""
    async for preview in client.list_tasks(TaskFilter(labels={DELIVERY_LABEL: delivery.id})):
        if (await client.get(preview.id)).blocker.kind != BLOCKER_KIND_NO_NODE:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PREVIEW_SECONDS):
                    await client.wait(preview.id)
    return await client.get(delivery.id)


def _print_gains(task: Task) -> None:
    if task.result.line.commit_count:
        branch = one_line(task.spec.step.into)
        note(f"{branch} would gain {gains(task.result)}, which `taskyard diff {short(task.id)}` shows:")
        for line in gains_in_full(task.result):
            note(f"  {one_line(guesser.text(line))}")
