"""Getting, awaiting, listing and exporting tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from taskyard._support.limits import MAX_BULK_TASKS, MAX_PAGE_SIZE, MAX_RESPONSE_BYTES
from taskyard._support.times import seconds
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.task_pb2 import Task
from taskyard_common.internal.v1.bulk_pb2 import FindTasksRequest, FindTasksResponse
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.pipelines import OWN_PREFIX
from taskyard_scheduler.core.dispatch.blockers import Explainer
from taskyard_scheduler.core.features.pull_requests.records import note_missing_bridge
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.record import FINISHED, PENDING
from taskyard_scheduler.core.shared.paging import count_within, cursor, page_size, unknown_token
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store import tasks as stored
from taskyard_scheduler.store.filtering import matching


def explained(replica: Replica, rows: list[Any], brief: bool = False) -> list[Task]:
    tasks = [stored.brief_from(row) if brief else stored.task_from(row) for row in rows]
    if (state := replica.state) is not None:
        explainer = Explainer(state)
        for row, task in zip(rows, tasks, strict=True):
            record = state.tasks.get(row.seq)
            if record is not None and record.status == task.status == PENDING:
                task.blocker.CopyFrom(next(explainer.blockers(record)))
            if task.HasField("pull_request"):
                note_missing_bridge(state, task)
    return tasks


async def read_task(replica: Replica, seq: int) -> Task:
    return next(iter(explained(replica, await stored.read_rows(replica.store, [seq]))), Task())


async def get(replica: Replica, request: api.GetTaskRequest, caller: Caller) -> api.GetTaskResponse:
    row = await stored.find_whole(replica.store, request.project, request.id)
    return api.GetTaskResponse(task=explained(replica, [row])[0])


async def wait(replica: Replica, request: api.WaitTaskRequest, caller: Caller) -> api.WaitTaskResponse:
    store, project = replica.store, request.project
    seq, id = await stored.locate(store, project, request.id)
    patience = seconds(request.timeout) if request.HasField("timeout") else None
    deadline = None if patience is None else asyncio.get_running_loop().time() + patience
    with replica.watchers.subscribe(seq) as subscription, suppress(TimeoutError):
        row = await stored.find_whole(store, project, id)
        if row.status in FINISHED:
            return api.WaitTaskResponse(task=stored.task_from(row))
        while row.status not in FINISHED and not (request.until_question and stored.needs_someone(row)):
            del row  # It may hold megabytes, and the wait may last hours.
            async with asyncio.timeout_at(deadline):
                await subscription.wait()
            row = await stored.find_summary(store, project, id)
    return api.WaitTaskResponse(task=await read_task(replica, seq))


async def _matching(
    replica: Replica,
    project: str,
    wanted: api.TaskFilter,
    beyond: int | None,
    size: int,
    *,
    newest: bool = False,
    as_listed: bool = True,
) -> list[int]:
    named = [] if replica.state is None else replica.state.nodes_called(wanted.node, project)
    nodes = [wanted.node, *(node.id for node in named)]
    # A list has merges' previews only where it asks for them, or must agree with the count of dead letters.
    is_asked = (
        wanted.executor
        or wanted.search
        or wanted.dead_letter
        or any(key.startswith(OWN_PREFIX) for key in wanted.labels)
    )
    previews = not as_listed or bool(is_asked)
    return await matching(replica.store, project, wanted, nodes, beyond, size, newest, previews=previews)


async def find(replica: Replica, request: FindTasksRequest, caller: Caller) -> FindTasksResponse:
    after = None
    if token := request.page_token:
        if len(token) != ids.FULL_LENGTH or not (seqs := ids.candidates(token)):
            raise unknown_token(token)
        after = seqs[0]
    found = await _matching(replica, request.project, request.filter, after, MAX_BULK_TASKS + 1)
    return FindTasksResponse(ids=await stored.ids_of(replica.store, found))


async def list_tasks(
    replica: Replica, request: api.ListTasksRequest, caller: Caller
) -> api.ListTasksResponse:
    size = page_size(request, 50)
    seqs = await _matching(
        replica, request.project, request.filter, cursor(request.page_token), size + 1, newest=True
    )
    rows = await stored.read_briefs(replica.store, seqs[:size])
    tasks = explained(replica, rows, brief=True)
    count = count_within((task.ByteSize() for task in tasks), MAX_RESPONSE_BYTES)
    more = count and rows[count - 1].seq != seqs[-1]
    return api.ListTasksResponse(
        tasks=tasks[:count], next_page_token=str(rows[count - 1].seq) if more else ""
    )


async def export(
    replica: Replica, request: api.ExportTasksRequest, caller: Caller
) -> AsyncIterator[api.ExportTasksResponse]:
    after, store = cursor(request.resume_token), replica.store
    # Half pages keep each step, during which nothing is dispatched, to about ten milliseconds.
    size = MAX_PAGE_SIZE // 2
    while seqs := await _matching(replica, request.project, request.filter, after, size, as_listed=False):
        seqs = await stored.fitting(store, seqs)
        after = seqs[-1]
        tasks = map(stored.task_from, await stored.read_rows(store, seqs))
        yield api.ExportTasksResponse(tasks=tasks, resume_token=str(after))
