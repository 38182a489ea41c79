"""The record of a pull request, kept in step with its tasks."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from taskyard.errors import overloaded
from taskyard.v1 import event_pb2 as events
from taskyard.v1.event_pb2 import Event, EventType
from taskyard.v1.pull_request_service_pb2 import PullRequestRecord, PullRequestTask
from taskyard.v1.task_pb2 import PULL_REQUEST_STATE_REQUESTED, PullRequest, Task, TaskSpec
from taskyard_common import pull_requests
from taskyard_common.internal.v1.pull_requests_pb2 import StoredPullRequest
from taskyard_scheduler.core.features.pull_requests import leases
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.changes import EventRow
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import CANCELLED, COMPLETED, FAILED, TaskRecord
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import readiness
from taskyard_scheduler.core.tasks.budgets import add_usage

# By the id of the task that it was asked for.
PULL_REQUESTS = Kind("pull-request", StoredPullRequest)
# A record stays in memory after its tasks have ended.
MOST_IN_PROJECT = 10_000
_MOST_TASKS = 200
_NO_NEWS = (events.EVENT_TYPE_PROGRESS, *pull_requests.EVENTS)


class _Keys:
    """By project. Those of records that have gone are dropped at the next look."""

    def __init__(self) -> None:
        self.of = defaultdict[str, set[str]](set)


def restore(state: State) -> None:
    for key, stored in state.documents(PULL_REQUESTS).items():
        state.extension(_Keys).of[stored.project].add(key)


def save(state: State, key: str, stored: StoredPullRequest) -> None:
    state.save(PULL_REQUESTS, key, stored)
    state.extension(_Keys).of[stored.project].add(key)


def keys_in(state: State, project: str) -> set[str]:
    keys, every = state.extension(_Keys).of, state.documents(PULL_REQUESTS)
    keys[project] = every.keys() & keys[project]
    return keys[project]


def check_batch(state: State, project: Project, specs: Sequence[TaskSpec]) -> None:
    if count := sum(map(attrgetter("pull_request"), specs)):
        require_room(state, project.name, count)


def require_room(state: State, project: str, count: int) -> None:
    most = MOST_IN_PROJECT - count
    if len(state.extension(_Keys).of[project]) > most and len(keys_in(state, project)) > most:
        raise overloaded(
            f"Project {project} would have over {MOST_IN_PROJECT:,} pull requests that are open or "
            "asked for: merge or close some, with their bridge running",
            retry_after=60,
        )


def listen(state: State, rows: list[EventRow]) -> None:
    tasks = state.tasks
    for row in rows:
        task = tasks[row[1]]
        if task.scheduling.pull_request or (task.notes is not None and task.notes.task.pull_request.state):
            _hear(state, task, row[3], row[0])


def _hear(state: State, task: TaskRecord, event: EventType.ValueType, sequence: int) -> None:
    if event in _NO_NEWS:
        return
    own = task.edit_notes().task
    if event in (events.EVENT_TYPE_CREATED, events.EVENT_TYPE_RETRIED):
        if event == events.EVENT_TYPE_CREATED and own.pull_request.state not in pull_requests.LIVE:
            own.ClearField("pull_request")  # What follows a merged or closed one is new work.
            if task.scheduling.pull_request:
                own.pull_request.CopyFrom(PullRequest(task_id=task.id, state=PULL_REQUEST_STATE_REQUESTED))
        is_missing = own.pull_request.task_id not in state.documents(PULL_REQUESTS)
        if own.pull_request.state == PULL_REQUEST_STATE_REQUESTED and is_missing:
            save(state, own.pull_request.task_id, begin(state, task, own.pull_request))
    if (stored := state.documents(PULL_REQUESTS).get(key := own.pull_request.task_id)) is None:
        return
    enter(stored.record, task).last_event = sequence
    own.pull_request.CopyFrom(stored.record.pull_request)
    if all(each.status in (FAILED, CANCELLED) for each in stored.record.tasks):
        state.delete(PULL_REQUESTS, key)  # A retry or a follow-up makes it again.
    else:
        if event == events.EVENT_TYPE_COMPLETED:  # Its node may have been away when it was submitted.
            stored.repos[:] = leases.repos_of(state, stored.project, task.scheduling.fields, stored.repos)
        save(state, key, stored)
        leases.note_change(state, stored.project)


def begin(state: State, task: TaskRecord, pull: PullRequest) -> StoredPullRequest:
    stored = StoredPullRequest(
        record=PullRequestRecord(pull_request=pull),
        project=task.project.name,
        repos=leases.repos_of(state, task.project.name, task.scheduling.fields),
        needs_approval=readiness.needs_approval(task),
    )
    stored.record.tasks.add(id=pull.task_id, status=FAILED)
    if first := reads.match(state, pull.task_id, None):
        enter(stored.record, first)
    return stored


def enter(record: PullRequestRecord, task: TaskRecord) -> PullRequestTask:
    """Add a task, or bring its entry up to date."""
    entry = next((each for each in record.tasks if each.id == task.id), None)
    if entry is None:
        if len(record.tasks) >= _MOST_TASKS:
            del record.tasks[1]
        entry = record.tasks.add(id=task.id)
    add_usage(record.pull_request.usage, entry.usage, -1)
    add_usage(record.pull_request.usage, task.noted.task.usage)
    entry.status = task.status
    entry.usage.CopyFrom(task.noted.task.usage)
    record.pull_request.latest_task_id = record.tasks[-1].id
    return entry


def has_work(record: PullRequestRecord) -> bool:
    return any(each.status == COMPLETED for each in record.tasks)


def load_tasks(state: State, record: PullRequestRecord) -> Reading[list[TaskRecord]]:
    """Those that have not been deleted."""
    seqs = [seq for each in record.tasks for seq in ids.candidates(each.id)]
    yield from reads.load_tasks(state, seqs)
    return [state.tasks[seq] for seq in seqs if seq in state.tasks]


def show(state: State, pull: PullRequest, tasks: list[TaskRecord]) -> None:
    for task in tasks:
        if task.noted.task.pull_request != pull:
            task.edit_notes().task.pull_request.CopyFrom(pull)
            state.touch(task)


def announce(
    state: State, task: TaskRecord, event: EventType.ValueType, pull: PullRequest, actor: str
) -> None:
    stuck = event == events.EVENT_TYPE_PULL_REQUEST_STUCK
    message = pull.problem if stuck else ": ".join(filter(None, (pull.url, pull_requests.standing(pull))))
    move(state, task, event, Event(actor=actor, message=message, pull_request=pull))


def note_missing_bridge(state: State, task: Task) -> None:
    """For a task on its way to a reader, since bridges come and go."""
    pull = task.pull_request
    if pull.state not in pull_requests.LIVE:
        return
    stored = state.documents(PULL_REQUESTS).get(pull.task_id)
    repos = stored.repos if stored else leases.repos_of(state, task.project, task.spec)
    if leases.server_of(state, task.project, repos) is None:
        pull.no_bridge, pull.problem = True, pull_requests.no_bridge(repos, task.project)
