"""The attachments of finished tasks, which a retry or a follow-up would need."""

from sqlalchemy import func, select

from taskyard.v1.task_pb2 import TaskSpec
from taskyard_scheduler.core.tasks.attachments import ATTACHED_LABEL
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import labels, specs, tasks

_PAGE = 500


async def attached_since(store: Store, projects: set[str], finished_after: float) -> set[str]:
    found: set[str] = set()
    for project in projects:
        recent = (
            select(func.coalesce(specs.c.brief, specs.c.spec))
            .join_from(labels, tasks, tasks.c.seq == labels.c.task_seq)
            .join(specs, specs.c.seq == tasks.c.seq)
            .where(labels.c.project == project, labels.c.key == ATTACHED_LABEL)
            .where((tasks.c.finished_at >= finished_after) | (tasks.c.finished_at == 0))
        )
        async for rows in store.batches(recent, _PAGE):
            found.update(each.artifact_id for row in rows for each in TaskSpec.FromString(row[0]).attachments)
    return found
