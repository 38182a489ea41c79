"""Reading the tasks that make up a line of work."""

from typing import Any

from sqlalchemy import select

from taskyard._support.limits import MAX_RESPONSE_BYTES
from taskyard.v1 import review_service_pb2 as api
from taskyard.v1.task_pb2 import STAGE_DELIVER, Task
from taskyard_common.candidates import BEST_OF_LABEL
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.stored_pb2 import TaskNotes
from taskyard_common.landing import DELIVERY_LABEL, is_rebase
from taskyard_common.pipelines import KIND_LABEL, PIPELINE_LABEL
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.shared.paging import count_within
from taskyard_scheduler.core.tasks.lines import CARRIES_LABEL
from taskyard_scheduler.queries.tasks import explained
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store import tasks as stored
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import labels

_MOST = 100


async def get_line(replica: Replica, request: api.GetLineRequest, caller: Caller) -> api.GetLineResponse:
    """Spreads from the task, a generation at a time, so that what a long line loses is the farthest."""
    store = replica.store
    asked = await stored.find_summary(store, request.project, request.id)
    entries: dict[int, api.LineEntry] = {}
    seen, parents, due = {asked.seq}, {asked.seq}, [asked.seq]
    while due and len(entries) < _MOST:
        rows = await stored.read_briefs(store, due[:_MOST])
        due, known, added = due[len(rows) or _MOST :], {each.task.id for each in entries.values()}, []
        for row, task in zip(rows, explained(replica, rows, brief=True), strict=True):
            entry = _entry(task)
            is_preview = task.spec.step.preview and row.seq != asked.seq
            if not is_preview and (row.seq in parents or entry.parent_id in known):
                entries[row.seq] = entry
                parents.update(ids.candidates(entry.parent_id))
                known.add(task.id)
                added.append(row)
        found = parents | await _children(store, request.project, added, entries)
        due += sorted(found - seen)
        seen |= found
    sizes = [entry.ByteSize() for entry in entries.values()][:_MOST]
    kept = list(entries)[: count_within(sizes, MAX_RESPONSE_BYTES)]
    return api.GetLineResponse(
        entries=[entries[seq] for seq in sorted(kept)], truncated=bool(due) or len(kept) < len(entries)
    )


def _entry(task: Task) -> api.LineEntry:
    spec, tags = task.spec, task.spec.labels
    is_delivery = spec.step.stage == STAGE_DELIVER
    if spec.step.preview and DELIVERY_LABEL in tags:
        parent, relation = tags[DELIVERY_LABEL], api.RELATION_STEP
    elif PIPELINE_LABEL in tags and tags.get(KIND_LABEL) != "pipeline":
        parent, relation = tags[PIPELINE_LABEL], api.RELATION_DELIVERY if is_delivery else api.RELATION_STEP
    elif BEST_OF_LABEL in tags:
        parent, relation = tags[BEST_OF_LABEL], api.RELATION_CANDIDATE
    elif is_delivery and spec.after:
        parent, relation = spec.after[0], api.RELATION_DELIVERY
    elif is_rebase(spec):
        parent, relation = spec.rebase.task_id, api.RELATION_REBASE
    else:
        parent, relation = spec.follows, api.RELATION_FOLLOW_UP if spec.follows else api.RELATION_UNSPECIFIED
    return api.LineEntry(task=task, parent_id=parent, relation=relation)


async def _children(
    store: Store, project: str, rows: list[Any], entries: dict[int, api.LineEntry]
) -> set[int]:
    """All that may be children of these tasks. Those that only depend on one are among them."""
    found: set[int] = set()
    for row in rows:
        found.update(TaskNotes.FromString(row.notes or b"").follow_ups)
        found.update(seq for id in entries[row.seq].task.candidates.task_ids for seq in ids.candidates(id))
    labelled = select(labels.c.task_seq).where(labels.c.project == project)
    walks = [
        labelled.where(labels.c.key == CARRIES_LABEL, labels.c.value.in_([str(row.seq) for row in rows])),
        labelled.where(labels.c.key == DELIVERY_LABEL, labels.c.value.in_([row.id for row in rows])),
    ]
    kinds = labels.alias()
    is_delivery = select(kinds.c.task_seq).where(
        kinds.c.project == project,
        kinds.c.key == KIND_LABEL,
        kinds.c.value == "delivery",
        kinds.c.task_seq == labels.c.task_seq,
    )
    steps = labelled.where(labels.c.key == PIPELINE_LABEL, labels.c.value.in_([row.id for row in rows]))
    for walk in (*walks, steps.where(is_delivery.exists())):
        found.update(row.task_seq for row in await store.rows(walk.limit(_MOST + 1)))
    return found
