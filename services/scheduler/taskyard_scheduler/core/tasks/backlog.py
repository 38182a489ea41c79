"""The cap on unfinished tasks. A running pipeline's new steps are exempt, or it could never drain."""

from taskyard.errors import overloaded
from taskyard_scheduler.core.model.record import FINISHED
from taskyard_scheduler.core.model.state import State


def has_room(state: State, count: int) -> bool:
    excess = len(state.tasks) + count - state.policy.max_backlog
    # Memory also holds the finished tasks that this batch has read from the store.
    return excess <= 0 or excess <= sum(task.status in FINISHED for task in state.changes.loaded)


def require_room(state: State, count: int) -> None:
    if not has_room(state, count):
        raise overloaded(
            f"The backlog would pass its cap of {state.policy.max_backlog:,} unfinished tasks: "
            "let some finish, cancel some, or raise the scheduler's max_backlog",
            retry_after=60,
        )
