"""What follows an attempt that did not succeed."""

from enum import Enum, auto
from typing import NamedTuple

from taskyard._support.times import timestamp
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.event_pb2 import EVENT_TYPE_RETRIED, Event
from taskyard.v1.task_pb2 import Failure, FailureCode
from taskyard_scheduler.core.fleet import quotas
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.shared.feature import hooks
from taskyard_scheduler.core.tasks import budgets, lifecycle, node_faults, readiness, refusals

LONGEST_BACKOFF_SECONDS = 600
FIRST_BACKOFF_SECONDS = 2
LINEAR_BACKOFF_SECONDS = 30
# Enough for a bad day in the fleet, and few enough to stop a task that kills its nodes.
MAX_LOSSES = 5


class Action(Enum):
    RETRY = auto()  # After a backoff, while attempts are left.
    REQUEUE = auto()  # At once, and the attempt is not counted.
    GIVE_UP = auto()


class FailurePolicy(NamedTuple):
    action: Action
    remedy: str  # What `explain` says. It puts the task's short id for ID.


_LOGS = "Read `taskyard logs ID`"
_AGAIN = "then `taskyard retry ID`"

FAILURES: dict[FailureCode.ValueType, FailurePolicy] = {
    tasks.FAILURE_CODE_EXECUTOR_FAILED: FailurePolicy(Action.RETRY, f"{_LOGS}, fix the cause, {_AGAIN}"),
    tasks.FAILURE_CODE_TRANSIENT: FailurePolicy(
        Action.RETRY,
        "Wait for the model's service to recover or, if its address is local or private, "
        f"add that to the executor's allow_hosts, {_AGAIN}",
    ),
    tasks.FAILURE_CODE_CREDENTIAL_REJECTED: FailurePolicy(
        Action.REQUEUE,
        "Renew the login, then `taskyard nodes resume NODE`",
    ),
    tasks.FAILURE_CODE_QUOTA_EXCEEDED: FailurePolicy(
        Action.REQUEUE,
        f"Wait for the reset or raise the limit, {_AGAIN}; or give tasks a fallback executor",
    ),
    tasks.FAILURE_CODE_ALL_KEYS_FAILED: FailurePolicy(
        Action.RETRY, f"Fix the executor's keys or endpoint, {_AGAIN}"
    ),
    tasks.FAILURE_CODE_TIMEOUT: FailurePolicy(Action.RETRY, "Submit it with a longer --timeout, or split it"),
    tasks.FAILURE_CODE_STALLED: FailurePolicy(
        Action.RETRY,
        f"{_LOGS}, or an outside agent's own log, to see where it went silent, {_AGAIN}",
    ),
    tasks.FAILURE_CODE_VERIFY_FAILED: FailurePolicy(
        Action.RETRY, f"Read the receipt in `taskyard get ID`, {_AGAIN}"
    ),
    tasks.FAILURE_CODE_SETUP_FAILED: FailurePolicy(
        Action.RETRY,
        f"{_LOGS} and run `taskyard doctor` on the node, {_AGAIN}",
    ),
    tasks.FAILURE_CODE_REPOSITORY_ERROR: FailurePolicy(
        Action.RETRY,
        f"Check the node's access to the repository, {_AGAIN}",
    ),
    tasks.FAILURE_CODE_INVALID_TASK: FailurePolicy(Action.GIVE_UP, "Correct the task and submit it again"),
    tasks.FAILURE_CODE_INVALID_OUTPUT: FailurePolicy(
        Action.RETRY, "Simplify the schema, or use a stronger model"
    ),
    tasks.FAILURE_CODE_SECRET_IN_COMMIT: FailurePolicy(
        Action.GIVE_UP,
        "Rotate the secret, and keep it out of the workdir",
    ),
    tasks.FAILURE_CODE_LIMIT_EXCEEDED: FailurePolicy(
        Action.GIVE_UP, f"Have the task use less, or give it more room, {_AGAIN}"
    ),
    tasks.FAILURE_CODE_NODE_LOST: FailurePolicy(
        Action.REQUEUE, f"Check whether it exhausts its nodes' memory, {_AGAIN}"
    ),
    tasks.FAILURE_CODE_NODE_FAULT: FailurePolicy(
        Action.REQUEUE, f"See what is wrong in `taskyard nodes`, and whether the task causes it, {_AGAIN}"
    ),
    tasks.FAILURE_CODE_HANDED_BACK: FailurePolicy(Action.REQUEUE, "Nothing: another node continues it"),
    tasks.FAILURE_CODE_GUARD_HELD: FailurePolicy(
        Action.REQUEUE,
        "Read it, then `taskyard approve ID` or `taskyard reject ID`",
    ),
    tasks.FAILURE_CODE_BUDGET_EXCEEDED: FailurePolicy(
        Action.GIVE_UP,
        "Run `taskyard retry ID --budget AMOUNT` with a larger amount",
    ),
    tasks.FAILURE_CODE_DEPENDENCY_FAILED: FailurePolicy(
        Action.GIVE_UP,
        "Retry that dependency, or the task that it failed through, which revives this task",
    ),
    tasks.FAILURE_CODE_REJECTED: FailurePolicy(Action.GIVE_UP, "`taskyard retry ID` asks for approval again"),
    tasks.FAILURE_CODE_CANCELLED: FailurePolicy(Action.GIVE_UP, "`taskyard retry ID` runs it after all"),
    tasks.FAILURE_CODE_MERGE_CONFLICT: FailurePolicy(
        Action.GIVE_UP,
        "Submit or rebase it again with an agent as its executor, or merge by hand",
    ),
    tasks.FAILURE_CODE_CHANGES_REQUESTED: FailurePolicy(
        Action.GIVE_UP,
        "Read `taskyard pipeline conversation ID`; `taskyard retry ID` allows more rounds",
    ),
    tasks.FAILURE_CODE_PROTECTED_PATH: FailurePolicy(
        Action.GIVE_UP,
        "Submit a task that leaves those paths alone, or take them out of `protect` in taskyard.toml",
    ),
    tasks.FAILURE_CODE_APPROVAL_NEEDED: FailurePolicy(
        Action.REQUEUE,
        "Read `taskyard get ID` and `taskyard diff ID`, then approve or reject it",
    ),
    tasks.FAILURE_CODE_NEEDS_INPUT: FailurePolicy(Action.REQUEUE, "Run `taskyard answer ID TEXT`"),
    tasks.FAILURE_CODE_UNANSWERED: FailurePolicy(
        Action.GIVE_UP, "`taskyard answer ID TEXT` still works, and the task then goes on"
    ),
    tasks.FAILURE_CODE_GAVE_UP: FailurePolicy(
        Action.GIVE_UP,
        f"Remove the obstacle, {_AGAIN}; after that, `taskyard amend ID TEXT` tells the agent more",
    ),
}
# These say nothing about whether the account's limit has lifted.
_NO_MODEL_REACHED = (
    tasks.FAILURE_CODE_SETUP_FAILED,
    tasks.FAILURE_CODE_REPOSITORY_ERROR,
    tasks.FAILURE_CODE_INVALID_TASK,
)
# Only the scheduler can know these.
_NOT_FROM_NODES = (
    tasks.FAILURE_CODE_DEPENDENCY_FAILED,
    tasks.FAILURE_CODE_REJECTED,
    tasks.FAILURE_CODE_UNANSWERED,
    tasks.FAILURE_CODE_CANCELLED,
)


def backoff_seconds(state: State, task: TaskRecord) -> float:
    if task.scheduling.fields.backoff == tasks.BACKOFF_LINEAR:
        return min(task.attempts * LINEAR_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS)
    full = min(FIRST_BACKOFF_SECONDS << min(task.attempts - 1, 10), LONGEST_BACKOFF_SECONDS)
    return full * (1 - state.random() / 2)


def attempt_failed(state: State, task: TaskRecord, failure: Failure) -> None:
    if failure.code not in FAILURES or failure.code in _NOT_FROM_NODES:
        failure.code = tasks.FAILURE_CODE_EXECUTOR_FAILED
    action, notes = FAILURES[failure.code].action, task.edit_notes()
    if any(recover(state, task, failure) for recover in hooks(state).recover):
        requeue(state, task, Event(failure=failure))
        return
    wake_at = 0.0
    match failure.code:
        case _ if refusals.is_refusal(failure) and task.account is not None:
            is_free, wake_at = refusals.record(state, task, failure)
            action = Action.REQUEUE if is_free else Action.RETRY
        case tasks.FAILURE_CODE_CREDENTIAL_REJECTED if task.account is not None:
            quotas.park_login(state, state.nodes[task.node_id], task.executor, failure)
        case tasks.FAILURE_CODE_GUARD_HELD | tasks.FAILURE_CODE_APPROVAL_NEEDED:
            notes.hold_reason = failure.message or "The prompt guard held it"
            notes.task.ClearField("decision")
            readiness.set_held(state, task, True)
            if failure.code == tasks.FAILURE_CODE_APPROVAL_NEEDED:
                notes.task.checkpoint.landing.held = True
        case tasks.FAILURE_CODE_NODE_FAULT if node_faults.excuse(state, task):
            pass
        case tasks.FAILURE_CODE_NODE_LOST | tasks.FAILURE_CODE_NODE_FAULT:
            notes.losses += 1
            if notes.losses >= MAX_LOSSES:
                failure.message += f", and the task has now lost {MAX_LOSSES} nodes"
                action = Action.GIVE_UP
        case tasks.FAILURE_CODE_VERIFY_FAILED if notes.step.stage == tasks.STAGE_DELIVER:
            action = Action.GIVE_UP  # No agent is there to change the tree.
        case code if action is not Action.REQUEUE and code not in _NO_MODEL_REACHED:
            quotas.got_through(state, task)
    notes.avoid_node = task.node_id

    exhausted = failure.final or task.attempts >= task.scheduling.max_attempts
    if action is Action.GIVE_UP or (action is Action.RETRY and exhausted):
        lifecycle.give_up(state, task, failure)
    elif overspent := budgets.overspent(task):
        lifecycle.give_up(state, task, overspent)
    elif action is Action.RETRY:
        _back_to_pending(state, task, Event(failure=failure), state.now + backoff_seconds(state, task))
    else:
        requeue(state, task, Event(failure=failure), wake_at)


def requeue(state: State, task: TaskRecord, detail: Event, wake_at: float = 0.0) -> None:
    """End the run through no fault of the task."""
    task.attempts -= 1
    _back_to_pending(state, task, detail, wake_at)


def _back_to_pending(state: State, task: TaskRecord, detail: Event, wake_at: float) -> None:
    lifecycle.end_run(state, task)
    task.wake_at = wake_at
    if wake_at:
        detail.next_retry_at.CopyFrom(timestamp(wake_at))
    if detail.HasField("failure"):
        task.edit_notes().task.failure.CopyFrom(detail.failure)
    move(state, task, EVENT_TYPE_RETRIED, detail)
    readiness.admit(state, task)
