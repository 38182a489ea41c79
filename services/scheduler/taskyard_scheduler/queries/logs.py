"""Storing and following logs."""

from collections.abc import AsyncIterator

from taskyard._support.limits import KIB
from taskyard.v1.log_pb2 import LOG_KIND_STDERR, LOG_KIND_STDOUT, LogPosition
from taskyard.v1.node_service_pb2 import AppendLogsRequest, AppendLogsResponse
from taskyard.v1.task_service_pb2 import ReadLogsRequest, ReadLogsResponse
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.logs_pb2 import ReadLogTailsRequest, ReadLogTailsResponse
from taskyard_scheduler.core.model.record import FINISHED
from taskyard_scheduler.queries.attempts import is_latest
from taskyard_scheduler.queries.candidates import doer_of
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store import logs
from taskyard_scheduler.store.tasks import find_summary, summaries
from taskyard_scheduler.watchers import log_of

# Bytes of all kinds of entry, so that a stream's tail is found behind another's output.
_MOST_LOOKED_BACK = 128 * KIB


async def append(replica: Replica, request: AppendLogsRequest, caller: Caller) -> AppendLogsResponse:
    tasks = await summaries(replica.store, (chunk.task_id for chunk in request.chunks))
    accepted, refused, tokens = [], [], {}
    for chunk in request.chunks:
        summary = tasks.get(chunk.task_id)
        if summary is None or not is_latest(summary, chunk.attempt_token, caller):
            refused.append(chunk.attempt_token)
        elif chunk.entries:
            accepted.append((summary.seq, summary.runs, chunk))
            tokens[summary.seq] = chunk.attempt_token
    deleted = await logs.append(replica.store, accepted)
    replica.watchers.notify(log_of(seq) for seq, _, _ in accepted)
    return AppendLogsResponse(refused=refused, too_large=[tokens[seq] for seq in deleted])


async def read_tails(replica: Replica, request: ReadLogTailsRequest, caller: Caller) -> ReadLogTailsResponse:
    tasks = await summaries(replica.store, (chunk.task_id for chunk in request.chunks))
    response, size = ReadLogTailsResponse(), request.size
    for chunk in request.chunks:
        summary, tail = tasks.get(chunk.task_id), response.tails.add()
        if summary is not None and is_latest(summary, chunk.attempt_token, caller):
            entries = await logs.read_before(
                replica.store, summary.seq, summary.runs, chunk.first_index, _MOST_LOOKED_BACK
            )
            for kind in (LOG_KIND_STDOUT, LOG_KIND_STDERR):
                tail.entries.add(
                    kind=kind, text="".join(each.text for each in entries if each.kind == kind)[-size:]
                )
    return response


async def read(replica: Replica, request: ReadLogsRequest, caller: Caller) -> AsyncIterator[ReadLogsResponse]:
    store = replica.store
    summary = await doer_of(store, await find_summary(store, request.project, request.id))
    position = LogPosition(run=min(request.start.run, summary.runs + 1), index=request.start.index)
    with replica.watchers.subscribe(summary.seq, log_of(summary.seq)) as subscription:
        while True:
            # The task first: a node sends its log before its result.
            summary = await find_summary(store, request.project, summary.id)
            while True:
                entries, position = await logs.read(store, summary.seq, position)
                if not entries:
                    break
                yield ReadLogsResponse(entries=entries, next=position)
            if not request.follow or summary.status in FINISHED:
                return
            await subscription.wait()
