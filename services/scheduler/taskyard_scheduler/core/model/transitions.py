"""Every legal change of a task's status, and the event that records it."""

from taskyard.v1 import event_pb2 as events
from taskyard.v1.event_pb2 import Event, EventType
from taskyard.v1.task_pb2 import TASK_STATUS_UNSPECIFIED
from taskyard_common import pull_requests
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    COMPLETED,
    FAILED,
    PENDING,
    PROCESSING,
    Status,
    TaskRecord,
)
from taskyard_scheduler.core.model.state import State

NEW = TASK_STATUS_UNSPECIFIED

TRANSITIONS: dict[EventType.ValueType, dict[Status, Status]] = {
    events.EVENT_TYPE_CREATED: {NEW: PENDING},
    events.EVENT_TYPE_APPROVED: {PENDING: PENDING},
    events.EVENT_TYPE_REJECTED: {PENDING: CANCELLED},
    events.EVENT_TYPE_ASSIGNED: {PENDING: PENDING},
    events.EVENT_TYPE_PICK_NEEDED: {PENDING: PENDING},
    events.EVENT_TYPE_AMENDED: {PENDING: PENDING, PROCESSING: PROCESSING},
    events.EVENT_TYPE_ASKED: {PROCESSING: PROCESSING, PENDING: PENDING},  # PENDING: for a step.
    events.EVENT_TYPE_ANSWERED: {PROCESSING: PROCESSING, PENDING: PENDING},
    events.EVENT_TYPE_PICKED_UP: {PENDING: PROCESSING},
    events.EVENT_TYPE_PROGRESS: {PROCESSING: PROCESSING, PENDING: PENDING},  # PENDING: a pipeline.
    events.EVENT_TYPE_COMPLETED: {PROCESSING: COMPLETED},
    events.EVENT_TYPE_RETRIED: {PROCESSING: PENDING, FAILED: PENDING, CANCELLED: PENDING},
    events.EVENT_TYPE_FAILED: {PROCESSING: FAILED, PENDING: FAILED},
    events.EVENT_TYPE_CANCELLED: {PROCESSING: CANCELLED, PENDING: CANCELLED},
    **{
        event: {status: status for status in (PENDING, PROCESSING, COMPLETED, FAILED, CANCELLED)}
        for event in pull_requests.EVENTS
    },
}


def move(state: State, task: TaskRecord, event: EventType.ValueType, detail: Event | None = None) -> None:
    """The only place where a status changes. An illegal move is a bug, and raises KeyError."""
    project, changes, before = task.project, state.changes, task.status
    task.status = after = TRANSITIONS[event][before]
    if before != NEW:
        project.counts[before] -= 1
    project.counts[after] += 1
    changes.projects.add(project)
    changes.tasks[task.seq] = task
    state.last_event += 1
    encoded = None if detail is None else detail.SerializeToString()
    changes.events.append(
        (state.last_event, task.seq, project.name, event, after, state.now, task.runs, task.node_id, encoded)
    )
