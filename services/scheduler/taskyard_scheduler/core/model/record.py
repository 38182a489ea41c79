"""The small record that memory holds for a task. Its prompt and payload stay in the store."""

from typing import Any, TypeAlias

from taskyard._support.enums import enum_word
from taskyard.errors import TaskyardError, failed_precondition
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_NEEDS_INPUT,
    TASK_STATUS_CANCELLED,
    TASK_STATUS_COMPLETED,
    TASK_STATUS_FAILED,
    TASK_STATUS_PENDING,
    TASK_STATUS_PROCESSING,
    TaskStatus,
)
from taskyard_common.features import QUESTIONS
from taskyard_common.internal.v1.stored_pb2 import TaskNotes
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.ids import SHORT_LENGTH
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.scheduling_spec import Requirement, SchedulingSpec

Row = tuple[Any, ...]
Status: TypeAlias = TaskStatus.ValueType

PENDING, PROCESSING = TASK_STATUS_PENDING, TASK_STATUS_PROCESSING
COMPLETED, FAILED, CANCELLED = TASK_STATUS_COMPLETED, TASK_STATUS_FAILED, TASK_STATUS_CANCELLED
FINISHED = (COMPLETED, FAILED, CANCELLED)

# The order of TaskRecord's arguments after the first four.
STATE_COLUMNS = (
    "status",
    "executor",
    "held",
    "wake_at",
    "due_at",
    "attempts",
    "runs",
    "node_id",
    "token",
    "started_at",
    "finished_at",
    "notes",
)
LOADED_COLUMNS = ("seq", "id", "project", "terms", *STATE_COLUMNS)
CHANGED_COLUMNS = (*STATE_COLUMNS, "failure_code", "result", "seq")

_FIXED = ("seq", "id", "project", "scheduling")
_NO_NOTES = TaskNotes()


class TaskRecord:
    """`wake_at` ends a pending task's delay or backoff, or the lease of an agent that will call back.
    `due_at` is when its wait for a node began, or zero if the wait is not timed."""

    __slots__ = (*_FIXED, *STATE_COLUMNS, "account", "assignment_number", "counted", "lane", "result")

    def __init__(
        self,
        seq: int,
        id: str,
        project: Project,
        scheduling: SchedulingSpec,
        status: Status,
        executor: str,
        held: bool,
        wake_at: float = 0.0,
        due_at: float = 0.0,
        attempts: int = 0,
        runs: int = 0,
        node_id: str = "",
        token: str = "",
        started_at: float = 0.0,
        finished_at: float = 0.0,
        notes: bytes | None = None,
    ) -> None:
        self.seq = seq
        self.id = id
        self.project = project
        self.scheduling = scheduling
        self.status = status
        self.executor = executor
        self.held = held
        self.wake_at = wake_at
        self.due_at = due_at
        self.attempts = attempts
        self.runs = runs
        self.node_id = node_id
        self.token = token
        self.started_at = started_at
        self.finished_at = finished_at
        self.notes = TaskNotes.FromString(notes) if notes else None
        # A new encoded result, until it is committed. Empty clears the stored one.
        self.result: bytes | None = None
        # The queue's Lane that it waits in. It has no type here, because a Lane leads back to records.
        self.lane: Any = None
        # While a node runs it, the account that it spends and its place among the stream's assignments.
        self.account: Account | None = None
        self.assignment_number = 0
        # The spec that Holdings has counted it under.
        self.counted: SchedulingSpec | None = None

    @property
    def short_id(self) -> str:
        return self.id[:SHORT_LENGTH]

    @property
    def is_pipeline(self) -> bool:
        """Whether it is a pipeline's parent task, which stands for the steps and runs on no node."""
        return self.notes is not None and self.notes.pipeline == self.seq

    @property
    def has_candidates(self) -> bool:
        """Whether it has best_of, and so stands for its candidates and runs on no node."""
        return self.notes is not None and self.notes.best_of == self.seq

    @property
    def has_question(self) -> bool:
        return self.notes is not None and self.notes.task.HasField("question")

    @property
    def requirement(self) -> Requirement:
        """That of its spec, and what its earlier runs add."""
        asked = self.scheduling.requirement
        return asked._replace(features=asked.features | {QUESTIONS}) if self.noted.task.answered else asked

    @property
    def noted(self) -> TaskNotes:
        """The notes, to read only."""
        return _NO_NOTES if self.notes is None else self.notes

    def edit_notes(self) -> TaskNotes:
        if self.notes is None:
            self.notes = TaskNotes()
        return self.notes

    def _failure_code(self) -> int:
        """An unfinished task's column also tells the store that it needs input."""
        asks = self.has_question and self.status not in FINISHED
        return FAILURE_CODE_NEEDS_INPUT if asks else self.noted.task.failure.code

    def changed_row(self) -> Row:
        notes = self.notes
        return (
            self.status,
            self.executor,
            self.held,
            self.wake_at,
            self.due_at,
            self.attempts,
            self.runs,
            self.node_id,
            self.token,
            self.started_at,
            self.finished_at,
            None if notes is None else notes.SerializeToString(),
            0 if notes is None else self._failure_code(),
            self.result,
            self.seq,
        )


def status_name(status: Status) -> str:
    return enum_word(TaskStatus.DESCRIPTOR, status)


def wrong_status(task: TaskRecord, remedy: str) -> TaskyardError:
    return failed_precondition(f"Task {task.short_id} is {status_name(task.status)}: {remedy}")
