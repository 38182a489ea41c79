"""List tasks, newest first.

Each row has the task's phase, with what a queued task waits for or a completed one's verdict.
"""

import click

from taskyard import AsyncClient
from taskyard.v1.task_pb2 import Task
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.formatting import age, short
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.filter_flags import with_filter_flags
from taskyard_cli.tasks.listing import limit_option, mention_rest, newest, title


@click.command("list", help=__doc__)
@limit_option
@with_filter_flags
@with_client
async def list_tasks(client: AsyncClient, where: TaskFilter, limit: int) -> None:
    found = await newest(client, where, limit)
    empty = "No task matches." if where.ByteSize() else "No tasks yet. Submit one with `taskyard run`."
    # Where one person submitted them all, the prompt gets the room.
    by = ["by"] * (len({task.created_by for task in found.tasks}) > 1)
    rows = (_row(task, bool(by)) for task in found.tasks)
    show(found, lambda: table(["id", "phase", "executor", *by, "age", "prompt"], rows, empty))
    mention_rest(found)


def _row(task: Task, with_submitter: bool) -> list[str]:
    return [
        short(task.id),
        views.phase(task),
        task.executor or task.spec.executor,
        *[task.created_by] * with_submitter,
        age(task.created_at),
        title(task),
    ]
