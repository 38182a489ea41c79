"""What `retry` and `deadletter requeue` share."""

from collections.abc import Sequence

from taskyard import AsyncClient
from taskyard._support.limits import MAX_PAGE_SIZE
from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import Budget
from taskyard.v1.task_service_pb2 import RetryTasksResponse
from taskyard_cli.output.formatting import count, short
from taskyard_cli.output.printing import note, show


async def requeue(client: AsyncClient, task_ids: Sequence[str], budget: Budget | None) -> None:
    done = RetryTasksResponse()
    try:
        for start in range(0, len(task_ids), MAX_PAGE_SIZE):
            part = await client.retry(*task_ids[start : start + MAX_PAGE_SIZE], budget=budget)
            done.task_ids.extend(part.task_ids)
            done.revived += part.revived
    except TaskyardError:
        if done.task_ids:
            note(_report(done))
        raise
    show(done, _report(done))


def _report(done: RetryTasksResponse) -> str:
    tasks = short(done.task_ids[0]) if len(done.task_ids) == 1 else count(len(done.task_ids), "task")
    return f"Requeued {tasks}" + (
        f" and revived {count(done.revived, 'dependent')}." if done.revived else "."
    )
