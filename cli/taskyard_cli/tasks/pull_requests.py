"""Waiting for a bridge to open a pull request, and saying how that went."""

import asyncio

from taskyard import AsyncClient
from taskyard._support.enums import UNFINISHED
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Task
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, one_line, warn
from taskyard_common import pull_requests

_POLL_SECONDS = 0.2
_DID_NOT_COMPLETE = (tasks.TASK_STATUS_FAILED, tasks.TASK_STATUS_CANCELLED)


async def until_opened(client: AsyncClient, task_id: str) -> Task:
    """Or until it is clear that waiting will not do. Gives the task whose work that depends on."""
    while True:
        task = await client.get(task_id)
        pull = task.pull_request
        if pull.state != tasks.PULL_REQUEST_STATE_REQUESTED or pull.problem:
            return task
        if pull.latest_task_id not in ("", task.id):
            task_id = pull.latest_task_id
        elif task.status in _DID_NOT_COMPLETE:
            return task
        elif task.status in UNFINISHED:
            await client.wait(task.id)
        else:
            await asyncio.sleep(_POLL_SECONDS)


def report(task: Task) -> int:
    """Gives the exit status. Work that changed nothing needs no pull request, and is no failure."""
    pull = task.pull_request
    if pull.state == tasks.PULL_REQUEST_STATE_REQUESTED and not pull.problem:
        note(
            f"No pull request: task {short(task.id)} did not complete. {one_line(task.failure.message)}",
            "red",
        )
        return 1
    note(f"Pull request: {' '.join(filter(None, [pull.url, f'({pull_requests.standing(pull)})']))}".strip())
    if pull.problem:
        again = f". Then run `taskyard pr {short(task.id)}`" * (
            pull.state == tasks.PULL_REQUEST_STATE_NOT_OPENED
        )
        note(one_line(pull.problem) + again, "red" if not pull.url else "yellow")
    return int(bool(pull.problem) and not pull.url)


async def after_completion(client: AsyncClient, task: Task) -> int:
    """For a command that has followed a task to its end. Gives the exit status."""
    if task.status != tasks.TASK_STATUS_COMPLETED:
        return 1
    return report(await until_opened(client, task.id)) if task.pull_request.state else 0


async def warn_without_bridge(client: AsyncClient, submitted: list[Task]) -> None:
    for task_id in {each.spec.repo: each.id for each in submitted if each.spec.pull_request}.values():
        if (pull := (await client.get(task_id)).pull_request).no_bridge:
            warn(f"{pull.problem}. The pull request waits until then")
