"""Lists of tasks."""

from taskyard import AsyncClient
from taskyard._support.limits import MAX_PAGE_SIZE
from taskyard.v1.task_pb2 import Task
from taskyard.v1.task_service_pb2 import ListTasksRequest, ListTasksResponse, TaskFilter
from taskyard_cli.client.nodes import node_id
from taskyard_cli.output.printing import cut, note, one_line
from taskyard_cli.parsing.flags import Bounded, option
from taskyard_cli.shared_flags import shared

limit_option = option(
    "--limit -n", "N", "The most tasks to show: 50 if absent, 0 for all.", type=Bounded(0), default=50
)


async def newest(client: AsyncClient, where: TaskFilter, limit: int) -> ListTasksResponse:
    found, where.node = ListTasksResponse(), await node_id(client, where.node)
    while True:
        size = min(limit - len(found.tasks), MAX_PAGE_SIZE) if limit else MAX_PAGE_SIZE
        page = await client.call(
            ListTasksRequest(filter=where, page_size=size, page_token=found.next_page_token)
        )
        found.tasks.extend(page.tasks)
        found.next_page_token = page.next_page_token
        if not page.next_page_token or len(found.tasks) >= limit > 0:
            return found


def mention_rest(found: ListTasksResponse) -> None:
    if found.next_page_token and not shared.json:
        note(f"These are the newest {len(found.tasks):,}. --limit 0 shows all.", "dim")


def title(task: Task) -> str:
    opening = task.spec.prompt.strip().partition("\n\n")[0]
    text = ": ".join(dict.fromkeys(filter(None, [task.spec.name, opening])))
    return cut(one_line(text), 120) or "(payload only)"
