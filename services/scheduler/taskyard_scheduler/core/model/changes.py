"""What one batch of commands comes to: rows to commit, and what to send once they are committed."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

from google.protobuf.message import Message

from taskyard.errors import TaskyardError
from taskyard.v1.event_pb2 import EventType
from taskyard.v1.node_service_pb2 import ConnectResponse
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import Row, Status, TaskRecord

SPEC_COLUMNS = ("seq", "title", "brief", "spec")

# Sequence, task, project, type, status, time, run, node and encoded detail. Every task makes three of these,
# and a NamedTuple is slower both to make and to unpack.
EventRow = tuple[int, int, str, EventType.ValueType, Status, float, int, str, bytes | None]
EVENT_TASK: Final = 1
EVENT_PROJECT: Final = 2
EVENT_TYPE: Final = 3


class Connection(NamedTuple):
    """A node's stream, by the numbers of a gateway's link and of the stream within it."""

    link: int
    stream: int


@dataclass(slots=True)
class Outbound:
    """All that this batch sends to one node. Assignments get their specs from the store on the way out."""

    message: ConnectResponse = field(default_factory=ConnectResponse)
    assigned: list[TaskRecord] = field(default_factory=list)
    closing: TaskyardError | None = None


@dataclass(slots=True)
class Document:
    """A stored message. Live ones are loaded at start; the others are read by key."""

    body: Message
    live: bool = True
    expires_at: float | None = None


@dataclass(slots=True)
class Changes:
    tasks: dict[int, TaskRecord] = field(default_factory=dict)
    # By sequence number, when and by whom each new task was made.
    created: dict[int, tuple[float, str]] = field(default_factory=dict)
    specs: list[Row] = field(default_factory=list)
    edited_specs: list[Row] = field(default_factory=list)
    labels: list[Row] = field(default_factory=list)
    dependencies: list[Row] = field(default_factory=list)
    keys: dict[tuple[str, str], int] = field(default_factory=dict)
    # By task, its row among the work that waits for review. None deletes.
    unmerged: dict[int, Row | None] = field(default_factory=dict)
    events: list[EventRow] = field(default_factory=list)
    events_seen: int = 0  # How many of the events the listeners have seen.
    # By kind and key. None deletes.
    documents: dict[tuple[str, str], Document | None] = field(default_factory=dict)
    projects: set[Project] = field(default_factory=set)
    # Finished tasks that were read from the store, and that memory holds until the batch ends.
    loaded: list[TaskRecord] = field(default_factory=list)
    outbound: dict[Connection, Outbound] = field(default_factory=dict)
    # Pairs of a task and a checkpoint artifact that it no longer names.
    superseded: list[tuple[int, str]] = field(default_factory=list)
    # The tasks that have begun to wait for approval.
    holds: set[int] = field(default_factory=set)
    directory_changed: bool = False
