"""List or requeue the tasks that failed for good.

These failed by themselves, not through a dependency.
"""

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1.task_service_pb2 import RetryTasksRequest, TaskFilter
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import age, short
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.filter_flags import with_filter_flags
from taskyard_cli.parsing.flags import Group, budget_option, list_by_default, parsed
from taskyard_cli.parsing.values import parse_budget
from taskyard_cli.tasks.bulk import Chosen, requeue, with_chosen_tasks
from taskyard_cli.tasks.listing import limit_option, mention_rest, newest, title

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
@with_chosen_tasks
@budget_option
@with_client
async def requeue_tasks(client: AsyncClient, chosen: Chosen, budget: str | None) -> int:
    """Give dead letters fresh attempts, as `retry` does. Their history is kept."""
    if isinstance(chosen, TaskFilter):
        chosen.dead_letter = True
    return await requeue(client, RetryTasksRequest(budget=parsed("--budget", parse_budget, budget)), chosen)
