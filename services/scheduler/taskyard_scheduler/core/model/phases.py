"""What a pending task can wait for before it is queued, and the phase that each wait gives it.

The queue, `explain`, Task.phase and the store's filter by phase all read this one table.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import BlockerKind, TaskPhase
from taskyard_common.candidates import BEST_OF_EXECUTOR, PICK_EXECUTOR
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

Phase: TypeAlias = TaskPhase.ValueType


class Facts(NamedTuple):
    """All that decides a pending task's phase. Each is a plain value, or in a query an SQL expression."""

    held: Any
    is_pipeline: Any
    has_unmet_dependency: Any
    is_early: Any  # Its wake_at has not come.
    runs: Any
    executor: Any
    has_question: Any


class Wait(NamedTuple):
    blocker: BlockerKind.ValueType
    phase: Phase
    # It must work on SQL expressions too, so it has & in place of `and`.
    applies: Callable[[Facts], Any]


APPROVAL = Wait(tasks.BLOCKER_KIND_APPROVAL, tasks.TASK_PHASE_AWAITING_APPROVAL, lambda task: task.held)
QUESTION = Wait(tasks.BLOCKER_KIND_QUESTION, tasks.TASK_PHASE_NEEDS_INPUT, lambda task: task.has_question)
STEPS = Wait(tasks.BLOCKER_KIND_PIPELINE, tasks.TASK_PHASE_RUNNING, lambda task: task.is_pipeline)
DEPENDENCY = Wait(
    tasks.BLOCKER_KIND_DEPENDENCY, tasks.TASK_PHASE_BLOCKED, lambda task: task.has_unmet_dependency
)
START_TIME = Wait(
    tasks.BLOCKER_KIND_DELAY, tasks.TASK_PHASE_SCHEDULED, lambda task: task.is_early & (task.runs == 0)
)
BACKOFF = Wait(
    tasks.BLOCKER_KIND_BACKOFF, tasks.TASK_PHASE_RETRYING, lambda task: task.is_early & (task.runs > 0)
)
CANDIDATES = Wait(
    tasks.BLOCKER_KIND_CANDIDATES, tasks.TASK_PHASE_RUNNING, lambda task: task.executor == BEST_OF_EXECUTOR
)
PICK = Wait(
    tasks.BLOCKER_KIND_PICK, tasks.TASK_PHASE_AWAITING_PICK, lambda task: task.executor == PICK_EXECUTOR
)

# The first that applies gives the phase. A task that none applies to is in the queue.
WAITS = (APPROVAL, QUESTION, STEPS, DEPENDENCY, START_TIME, BACKOFF, CANDIDATES, PICK)

PHASE_OF_STATUS: dict[Status, Phase] = {
    PENDING: tasks.TASK_PHASE_QUEUED,
    PROCESSING: tasks.TASK_PHASE_RUNNING,
    COMPLETED: tasks.TASK_PHASE_COMPLETED,
    FAILED: tasks.TASK_PHASE_FAILED,
    CANCELLED: tasks.TASK_PHASE_CANCELLED,
}


def facts_of(state: State, task: TaskRecord) -> Facts:
    return Facts(
        task.held,
        task.is_pipeline,
        task.seq in state.waiting_on,
        task.wake_at > state.now,
        task.runs,
        task.executor,
        task.has_question,
    )


def first_wait(facts: Facts) -> Wait | None:
    for wait in WAITS:
        if wait.applies(facts):
            return wait
    return None


def wait_of(state: State, task: TaskRecord) -> Wait | None:
    """The first thing that keeps a pending task out of the queue."""
    # The hot path: most tasks have no notes, and so are no pipeline and have no dependency.
    if task.notes is None and not task.held and not task.wake_at:
        return None
    return first_wait(facts_of(state, task))


def phase_of(state: State, task: TaskRecord) -> Phase:
    if task.status == PROCESSING and task.has_question:  # It keeps its slot for a short grace.
        return QUESTION.phase
    wait = wait_of(state, task) if task.status == PENDING else None
    return PHASE_OF_STATUS[task.status] if wait is None else wait.phase
