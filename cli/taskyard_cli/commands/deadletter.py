"""List or requeue the tasks that failed for good.

These failed by themselves, not through a dependency.
"""

from collections.abc import Sequence

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1.task_pb2 import FAILURE_CODE_BUDGET_EXCEEDED
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.nodes import node_id
from taskyard_cli.output.formatting import age, count, short
from taskyard_cli.output.printing import show, table, warn
from taskyard_cli.parsing.filter_flags import with_filter_flags
from taskyard_cli.parsing.flags import (
    Group,
    WrongUsage,
    argument,
    budget_option,
    list_by_default,
    parsed,
    switch,
)
from taskyard_cli.parsing.values import parse_budget
from taskyard_cli.tasks.listing import limit_option, mention_rest, newest, title
from taskyard_cli.tasks.requeue import requeue

group = Group("deadletter", help=__doc__)


@list_by_default(group)
@limit_option
@with_filter_flags
@with_client
async def list_tasks(client: AsyncClient, where: TaskFilter, limit: int) -> None:
    """List the dead letters, newest first."""
    where.dead_letter = True
    found = await newest(client, where, limit)
    rows = (
        [short(task.id), word(task.failure, "code"), age(task.finished_at), title(task), task.failure.message]
        for task in found.tasks
    )
    show(found, lambda: table(["id", "failure", "age", "prompt", "message"], rows, "No dead letters."))
    mention_rest(found)


@group.command("requeue")
@argument("task_ids", "[ID]...", "The tasks.", nargs=-1)
@switch("--all every", "All that match the filters.")
@budget_option
@with_filter_flags
@with_client
async def requeue_tasks(
    client: AsyncClient, where: TaskFilter, task_ids: Sequence[str], every: bool, budget: str | None
) -> None:
    """Give dead letters fresh attempts. Their history is kept.

    It works in groups of 1,000, each all or none. Without --budget, --all skips tasks whose budget is
    spent.
    """
    if bool(task_ids) == every or (task_ids and where.ByteSize()):
        raise WrongUsage("Name the tasks, or give --all with any filters")
    new_budget = parsed("--budget", parse_budget, budget)
    if not task_ids:
        where.dead_letter, where.node = True, await node_id(client, where.node)
        codes = {task.id: task.failure.code async for task in client.list_tasks(where, page_size=1000)}
        task_ids = [each for each in reversed(codes) if budget or codes[each] != FAILURE_CODE_BUDGET_EXCEEDED]
        if spent := len(codes) - len(task_ids):
            warn(f"Skipped {count(spent, 'task')} with no budget left: add --budget to include them")
    await requeue(client, task_ids, new_budget)
