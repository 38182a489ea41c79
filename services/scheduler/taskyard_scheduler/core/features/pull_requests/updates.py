"""What a bridge reads and writes."""

from collections.abc import Iterator

from taskyard._support.times import timestamp
from taskyard.errors import Code, TaskyardError, not_found, quoted
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import pull_request_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.event_pb2 import EventType
from taskyard.v1.task_pb2 import PullRequest
from taskyard_common import pull_requests
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pull_requests_pb2 import StoredPullRequest
from taskyard_scheduler.core.features.pull_requests import leases, records, rounds
from taskyard_scheduler.core.features.pull_requests.records import PULL_REQUESTS
from taskyard_scheduler.core.features.review import merged
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.record import COMPLETED, FINISHED, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.paging import page
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import lifecycle

# So long a closed one can be reopened without its old reviews counting as new.
_KEPT_SECONDS = 365 * DAY
_ENDED = (tasks.PULL_REQUEST_STATE_MERGED, tasks.PULL_REQUEST_STATE_CLOSED)
_NEWS = ("state", "head_sha", "ci", "review", "conflict", "ready", "problem", "rounds")


def list_pull_requests(
    state: State, request: api.ListPullRequestsRequest, caller: Caller
) -> api.ListPullRequestsResponse:
    held = leases.require(state, request.project, request.lease)
    every = state.documents(PULL_REQUESTS)
    own = {key: every[key] for key in records.keys_in(state, request.project)}
    repos = {tuple(each.repos) for each in own.values()}
    served = {each for each in repos if leases.server_of(state, request.project, each) is held}
    listed = {
        key: each.record
        for key, each in own.items()
        if tuple(each.repos) in served and records.has_work(each.record)
    }
    found, token = page(listed, request, api.PullRequestRecord.ByteSize)
    return api.ListPullRequestsResponse(records=found, next_page_token=token)


def update(
    state: State, request: api.UpdatePullRequestRequest, caller: Caller
) -> Reading[api.UpdatePullRequestResponse]:
    yield StoreRead(after_commit=True)
    leases.require(state, request.project, request.lease)
    pull, key = request.pull_request, request.pull_request.task_id
    stored = state.documents(PULL_REQUESTS).get(key)
    if stored is None or stored.project != request.project:
        raise not_found(f"Task {quoted(key)} has no pull request that is open or asked for")
    record = stored.record
    members = yield from records.load_tasks(state, record)
    done = [each for each in members if each.status == COMPLETED]
    is_merged = pull.state == tasks.PULL_REQUEST_STATE_MERGED
    work = (yield from merged.unless_merged(state, done[-1])) if is_merged and done else None
    is_busy = any(each.status not in FINISHED for each in members)
    if record.version != request.version or (request.HasField("follow_up") and is_busy):
        raise TaskyardError(Code.ABORTED, "The pull request has changed meanwhile: list it again")
    if request.HasField("follow_up"):
        members.append(made := (yield from rounds.start(state, stored, request.follow_up, caller.actor)))
        records.enter(record, made).cause = request.follow_up.cause
    pull.usage.CopyFrom(record.pull_request.usage)
    pull.latest_task_id, pull.no_bridge = record.pull_request.latest_task_id, False
    if pull.state in _ENDED and not pull.HasField("ended_at"):
        pull.ended_at.CopyFrom(timestamp(state.now))
    news = list(_news(record.pull_request, pull))
    record.pull_request.CopyFrom(pull)
    record.version, record.notes = record.version + 1, request.notes
    records.show(state, pull, members)
    if pull.state in pull_requests.LIVE:
        state.save(PULL_REQUESTS, key, stored)
    else:
        _end(state, stored, members, caller.actor)
    if work:
        merged.mark(state, state.project(stored.project), work)
    for event in news if members else ():
        records.announce(state, members[0], event, pull, caller.actor)
    return api.UpdatePullRequestResponse(record=record)


def _news(before: PullRequest, now: PullRequest) -> Iterator[EventType.ValueType]:
    if now.state == tasks.PULL_REQUEST_STATE_MERGED:
        yield events.EVENT_TYPE_PULL_REQUEST_MERGED
    elif now.problem and now.problem != before.problem:
        yield events.EVENT_TYPE_PULL_REQUEST_STUCK
    elif (now.ready and not before.ready) or (now.number and not before.number):
        yield events.EVENT_TYPE_PULL_REQUEST_READY
    elif any(getattr(before, name) != getattr(now, name) for name in _NEWS):
        yield events.EVENT_TYPE_PULL_REQUEST_CHANGED


def _end(state: State, stored: StoredPullRequest, members: list[TaskRecord], actor: str) -> None:
    pull = stored.record.pull_request
    for task in members if pull.state in _ENDED else ():
        if task.status not in FINISHED:
            lifecycle.cancel(state, task, actor, f"its pull request was {pull_requests.state_name(pull)}")
    if pull.state in _ENDED:
        merged.settle(state, (task.seq for task in members))
    if pull.state != tasks.PULL_REQUEST_STATE_MERGED:
        state.archive(PULL_REQUESTS, pull.task_id, stored, state.now + _KEPT_SECONDS)
        return
    state.delete(PULL_REQUESTS, pull.task_id)
    if members and members[0].id == pull.task_id:
        state.changes.labels.append((stored.project, pull_requests.LABEL, "merged", members[0].seq))
