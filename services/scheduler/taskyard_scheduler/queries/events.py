"""Listing and watching events."""

from collections.abc import AsyncIterator

from taskyard._support.limits import MAX_PAGE_SIZE
from taskyard.v1 import task_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.record import FINISHED
from taskyard_scheduler.core.shared.paging import cursor, page_size
from taskyard_scheduler.queries.tasks import read_task
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.events import last_sequence, project_events, task_events
from taskyard_scheduler.store.tasks import find_summary, locate

_LARGEST_SEQUENCE = 2**62


async def list_events(
    replica: Replica, request: api.ListEventsRequest, caller: Caller
) -> api.ListEventsResponse:
    store, after, size = replica.store, cursor(request.page_token) or 0, page_size(request)
    if request.task_id:
        seq = (await find_summary(store, request.project, request.task_id)).seq
        events = await task_events(store, seq, after, size)
        after = events[-1].sequence if events else after
        more = bool(events and await task_events(store, seq, after, 1))
    else:
        events, after, more = await project_events(store, request.project, after, size)
    return api.ListEventsResponse(events=events, next_page_token=str(after) if more else "")


async def watch_events(
    replica: Replica, request: api.WatchEventsRequest, caller: Caller
) -> AsyncIterator[api.WatchEventsResponse]:
    store, after = replica.store, min(request.after_sequence, _LARGEST_SEQUENCE)
    if not request.HasField("after_sequence"):
        after = await last_sequence(store)
    yield api.WatchEventsResponse(sequence=after)
    with replica.watchers.subscribe(request.project) as subscription:
        while True:
            events, after, more = await project_events(store, request.project, after, MAX_PAGE_SIZE)
            if events:
                yield api.WatchEventsResponse(events=events, sequence=after)
            if not more:
                await subscription.wait()


async def watch_task(
    replica: Replica, request: api.WatchTaskRequest, caller: Caller
) -> AsyncIterator[api.WatchTaskResponse]:
    store, after = replica.store, min(request.after_sequence, _LARGEST_SEQUENCE)
    seq, id = await locate(store, request.project, request.id)
    with replica.watchers.subscribe(seq) as subscription:
        while True:
            # The task first: once it has finished, all its events are there to read.
            summary = await find_summary(store, request.project, id)
            while events := await task_events(store, summary.seq, after, MAX_PAGE_SIZE):
                after = events[-1].sequence
                yield api.WatchTaskResponse(events=events)
            if summary.status not in FINISHED:
                await subscription.wait()
            elif (task := await read_task(replica, summary.seq)).status in FINISHED:
                yield api.WatchTaskResponse(task=task)
                return
