"""List tasks, newest first.

Each row says what an unfinished task waits for, or gives a completed one's verdict.
"""

import click

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1.task_pb2 import Task
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import age, short
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.filter_flags import with_filter_flags
from taskyard_cli.tasks.listing import limit_option, mention_rest, newest, title
from taskyard_common.verdicts import verdict_of


@click.command("list", help=__doc__)
@limit_option
@with_filter_flags
@with_client
async def list_tasks(client: AsyncClient, where: TaskFilter, limit: int) -> None:
    found = await newest(client, where, limit)
    empty = "No task matches." if where.ByteSize() else "No tasks yet. Submit one with `taskyard run`."
    show(found, lambda: table(["id", "status", "executor", "age", "prompt"], map(_row, found.tasks), empty))
    mention_rest(found)


def _row(task: Task) -> list[str]:
    detail = word(task.blocker, "kind") if task.blocker.kind else verdict_of(task)
    status = word(task, "status") + (detail and f" ({detail})")
    return [short(task.id), status, task.executor or task.spec.executor, age(task.created_at), title(task)]
