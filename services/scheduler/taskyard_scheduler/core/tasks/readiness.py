"""Moving pending tasks into the queue once nothing in phases.WAITS holds them."""

from collections.abc import Iterable

from taskyard_scheduler.core.model import phases
from taskyard_scheduler.core.model.record import COMPLETED, PENDING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.tasks import candidates, versions

_ENDED_BY_TIME = (phases.START_TIME, phases.BACKOFF)


def enqueue_if_ready(state: State, task: TaskRecord) -> None:
    if task.status != PENDING or task.lane is not None:
        return
    wait = phases.wait_of(state, task)
    if wait is None:
        state.queue.add(task)
    elif wait in _ENDED_BY_TIME:
        state.deadlines.set("wake", task.seq, task.wake_at)
    elif wait is phases.CANDIDATES:
        state.deadlines.set(candidates.START, task.seq, state.now)


def admit(state: State, task: TaskRecord) -> None:
    """For a task that was just created, approved or retried: time its wait for a node, and queue it if ready.

    One that waits for another task is not timed, since its release would then cost a write.
    """
    if task.status != PENDING:
        return
    wait = phases.wait_of(state, task)
    if wait is None and task.lane is None:
        task.due_at = state.now
        state.queue.add(task)
    else:
        task.due_at = max(task.wake_at, state.now) if wait is None or wait in _ENDED_BY_TIME else 0.0
        enqueue_if_ready(state, task)


def wake(state: State, seq: int) -> None:
    if task := state.tasks.get(seq):
        enqueue_if_ready(state, task)


def needs_approval(task: TaskRecord) -> bool:
    return task.scheduling.approval or bool(task.noted.hold_reason)


def set_held(state: State, task: TaskRecord, held: bool) -> None:
    """To hold it for a new reason, set its hold_reason first."""
    if held:
        versions.record_hold(task)
        if not task.held:
            state.changes.holds.add(task.seq)
    task.project.awaiting_approval += held - task.held
    task.held = held
    state.queue.remove(task)


def ask_again(state: State, task: TaskRecord) -> None:
    """Withdraw a pending task's approval, if it needs one."""
    if needs_approval(task):
        task.edit_notes().task.ClearField("decision")
        set_held(state, task, True)


def wait_for(state: State, task: TaskRecord, dependencies: Iterable[TaskRecord]) -> None:
    for dependency in dependencies:
        if dependency.status != COMPLETED:
            link(state, task.seq, dependency.seq)


def link(state: State, seq: int, dependency: int) -> None:
    state.waiting_on.setdefault(seq, set()).add(dependency)
    state.dependents.setdefault(dependency, {})[seq] = None


def unlink(state: State, task: TaskRecord) -> None:
    """For a task that has ended. What it waited for may stay for long, and must not keep it in memory."""
    state.deadlines.discard("wake", task.seq)
    for dependency in state.waiting_on.pop(task.seq, ()):
        if dependents := state.dependents.get(dependency):
            dependents.pop(task.seq, None)
            if not dependents:
                del state.dependents[dependency]


def unlink_all(state: State, tasks: Iterable[TaskRecord]) -> None:
    """For tasks that are about to end together, so that none fails through another."""
    for task in tasks:
        unlink(state, task)


def take_dependents(state: State, task: TaskRecord) -> list[TaskRecord]:
    """The tasks that still wait for one that has just finished."""
    return [state.tasks[seq] for seq in state.dependents.pop(task.seq, ())]


def release_dependents(state: State, task: TaskRecord) -> None:
    for dependent in take_dependents(state, task):
        unmet = state.waiting_on[dependent.seq]
        unmet.remove(task.seq)
        if not unmet:
            del state.waiting_on[dependent.seq]
            enqueue_if_ready(state, dependent)
