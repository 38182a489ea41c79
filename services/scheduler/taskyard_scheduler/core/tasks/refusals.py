"""An attempt that a model's service refused, for a limit or an outage. Up to a bound it costs no attempt."""

from taskyard.v1.task_pb2 import FAILURE_CODE_QUOTA_EXCEEDED, FAILURE_CODE_TRANSIENT, Failure
from taskyard_scheduler.core.fleet import quotas
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.tasks import readiness

# For a task alone on its account: about 50 minutes of outage, or 6 hours of a limit that names no reset.
MAX_FREE_REFUSALS = 30
# From this many on, a task that is refused while its account works is taken for the cause.
_SUSPECT_FROM = 3
_LONGEST_OWN_WAIT = 600
_REMEMBERED_PROBES = 32
_SECONDS_BETWEEN_TURNS = 0.25


def is_refusal(failure: Failure) -> bool:
    is_outage = failure.code == FAILURE_CODE_TRANSIENT and failure.HasField("retry_after")
    return is_outage or failure.code == FAILURE_CODE_QUOTA_EXCEEDED


def record(state: State, task: TaskRecord, failure: Failure) -> tuple[bool, float]:
    """Park the account, or hold back the task alone. Returns whether it is free, and when it may run."""
    account, notes, wake_at = task.account, task.edit_notes(), 0.0
    assert account is not None
    notes.refusals += 1
    is_suspect = notes.refusals >= _SUSPECT_FROM and not (account.parked or account.probing)
    # Only a parked account sends a task on to its fallback.
    if is_suspect and not notes.run_usage.ByteSize() and len(task.scheduling.requirement.executors) == 1:
        wake_at = state.now + min(quotas.wait_after(failure, notes.refusals), _LONGEST_OWN_WAIT)
    else:
        if account.probe == task.seq:
            earlier = [seq for seq in account.failed_probes if seq != task.seq]
            account.failed_probes = [*earlier, task.seq][-_REMEMBERED_PROBES:]
        quotas.park_account(state, account, failure)
    if notes.refusals > MAX_FREE_REFUSALS:
        failure.message += f"; the model's service has now refused this task {notes.refusals} times"
    return notes.refusals <= MAX_FREE_REFUSALS, wake_at


def next_probe(state: State, name: str) -> None:
    """Earlier probes step back for a moment, the latest furthest, so that each task has a turn."""
    if not quotas.begin_probe(state, name):
        return
    for place, seq in enumerate(state.account(name).failed_probes, 1):
        if (task := state.tasks.get(seq)) and task.lane is not None:
            state.queue.remove(task)
            task.wake_at = state.now + place * _SECONDS_BETWEEN_TURNS
            readiness.admit(state, task)
            state.touch(task)
