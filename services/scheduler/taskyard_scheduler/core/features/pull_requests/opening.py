"""Asking for a pull request."""

from taskyard.errors import Code, TaskyardError, failed_precondition
from taskyard.v1 import pull_request_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.event_pb2 import EVENT_TYPE_PULL_REQUEST_CHANGED
from taskyard.v1.task_pb2 import PullRequest
from taskyard_common import pull_requests
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.pull_requests import leases, records
from taskyard_scheduler.core.features.pull_requests.records import PULL_REQUESTS
from taskyard_scheduler.core.model.record import CANCELLED, COMPLETED, FAILED, TaskRecord, wrong_status
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import follow_ups


def open_pull_request(state: State, request: api.OpenPullRequestRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    task = yield from reads.find_task(state, request.project, request.id)
    newest, _ = yield from follow_ups.newest(state, task)
    known = newest.noted.task.pull_request
    if known.state == tasks.PULL_REQUEST_STATE_MERGED:
        return WithTask(api.OpenPullRequestResponse(), newest.seq)
    if not known.task_id and task.noted.task.pull_request.state == tasks.PULL_REQUEST_STATE_MERGED:
        task = newest  # Work that came after the merge gets a pull request of its own.
    key = known.task_id or task.noted.task.pull_request.task_id or task.id
    stored = yield from reads.find_document(state, PULL_REQUESTS, key)
    repos = leases.repos_of(state, task.project.name, task.scheduling.fields, stored.repos if stored else ())
    _check(state, task, newest, repos, has_work=stored is not None and records.has_work(stored.record))
    if key not in state.documents(PULL_REQUESTS):
        records.require_room(state, task.project.name, 1)
    if stored is None:
        stored = records.begin(state, newest, PullRequest(task_id=key))
    members = list(dict.fromkeys([*(yield from records.load_tasks(state, stored.record)), task, newest]))
    record, pull = stored.record, stored.record.pull_request
    is_open = pull.state == tasks.PULL_REQUEST_STATE_OPEN
    if is_open and (request.into not in ("", pull.into) or request.title not in ("", pull.title)):
        raise failed_precondition(f"The pull request is open: change its base or title at {pull.url}")
    has_newcomer = any(not each.noted.task.pull_request.state for each in members)
    if not is_open or pull.problem or has_newcomer:
        stored.repos[:] = repos
        if not is_open:
            pull.state, pull.draft = tasks.PULL_REQUEST_STATE_REQUESTED, request.draft or pull.draft
            pull.into, pull.title = request.into or pull.into, request.title or pull.title
            pull.ClearField("ended_at")
        pull.problem = ""
        record.version, record.renewals = record.version + 1, record.renewals + 1
        for member in members:
            records.enter(record, member)
        records.save(state, key, stored)
        records.show(state, pull, members)
        records.announce(state, members[0], EVENT_TYPE_PULL_REQUEST_CHANGED, pull, caller.actor)
        leases.note_change(state, stored.project)
    return WithTask(api.OpenPullRequestResponse(), task.seq)


def _check(state: State, task: TaskRecord, newest: TaskRecord, repos: list[str], has_work: bool) -> None:
    name, project = task.short_id, task.project.name
    if not repos:
        raise failed_precondition(f"Task {name} has no repository, and so no commit for a pull request")
    if task.noted.HasField("step") and not task.is_pipeline:
        raise failed_precondition(
            f"Task {name} is a step or a delivery: name its pipeline, or the task it lands"
        )
    if newest.status in (FAILED, CANCELLED) and not has_work:
        remedy = "amend" if follow_ups.can_follow(newest) else "retry"
        raise wrong_status(newest, f"only completed work gets a pull request, so {remedy} it first")
    if newest.status == COMPLETED and not newest.is_pipeline and not newest.noted.task.checkpoint.commit_sha:
        raise failed_precondition(f"Task {name} has made no commit, and so needs no pull request")
    if leases.server_of(state, project, repos) is None:
        message = pull_requests.no_bridge(repos, project)
        raise TaskyardError(Code.FAILED_PRECONDITION, message, reason=pull_requests.NO_BRIDGE)
