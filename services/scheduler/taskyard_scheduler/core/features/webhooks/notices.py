"""What a task's event means for people, beyond the change of status that it records."""

from collections.abc import Iterator
from typing import NamedTuple

from taskyard import webhooks as names
from taskyard._support.times import seconds
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_pb2 as tasks
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State

# A refused login or a parked account is met again by every task that tries it.
REMINDER_SECONDS = 6 * 3600
# A short pause needs nobody, unless it keeps coming. An outage is told once it has lasted about a minute.
_SHORT_PAUSE_SECONDS, _MOST_SHORT_PAUSES = 45, 4


class Notice(NamedTuple):
    name: str
    message: str


class _QuietUntil(dict[tuple[str, ...], float]):
    """By project and subject, when it may be told again. A new leader may tell it once more."""


def notices_of(state: State, task: TaskRecord, event: events.EventType.ValueType) -> Iterator[Notice]:
    if task.held and (task.seq in state.changes.holds or event == events.EVENT_TYPE_CREATED):
        state.changes.holds.discard(task.seq)
        yield Notice(names.NEEDS_APPROVAL, task.noted.hold_reason or task.scheduling.fields.approval_reason)
    if event == events.EVENT_TYPE_COMPLETED:
        yield from _changed_checks(task)
    elif event == events.EVENT_TYPE_RETRIED:
        yield from _refusals(state, task)
    elif event == events.EVENT_TYPE_FAILED:
        failure = task.noted.task.failure
        if failure.code == tasks.FAILURE_CODE_BUDGET_EXCEEDED and not is_step(task):
            yield Notice(names.BUDGET_SPENT, failure.message)
    project, tomorrow = task.project, (state.now // DAY + 1) * DAY
    if project.over_budget(state.now) and _is_news(state, tomorrow, project.name, "budget"):
        yield Notice(names.BUDGET_SPENT, "The project's daily budget is spent: tasks wait until 00:00 UTC")


def is_step(task: TaskRecord) -> bool:
    """Whether another task, which people know, answers for how this one ends."""
    is_candidate = task.noted.best_of and not task.has_candidates
    return bool(task.noted.pipeline or task.noted.step.preview or is_candidate)


def _changed_checks(task: TaskRecord) -> Iterator[Notice]:
    # A delivery of such work has been approved already.
    if is_step(task) or task.noted.step.stage == tasks.STAGE_DELIVER:
        return
    receipt = tasks.Result.FromString(task.result or b"").receipt
    if receipt.verdict == tasks.CHECK_VERDICT_CHECKS_CHANGED:
        files = ", ".join(receipt.changed_check_files[:10])
        yield Notice(names.CHECKS_CHANGED, f"Its checks pass only as it changed them: {files}")


def _refusals(state: State, task: TaskRecord) -> Iterator[Notice]:
    failure, node = task.noted.task.failure, state.nodes.get(task.node_id)
    if node is None or not failure.code:
        return
    project, until = task.project.name, state.now + REMINDER_SECONDS
    if failure.code == tasks.FAILURE_CODE_CREDENTIAL_REJECTED:
        if _is_news(state, until, project, "login", node.id, task.executor):
            yield Notice(names.LOGIN_REFUSED, f"{task.executor} on node {node.name}: {failure.message}")
        return
    account = state.accounts.get(node.accounts.get(task.executor, ""))
    if account is None or not account.parked:
        return
    stored = account.stored
    is_short = seconds(stored.parked_until) - state.now < _SHORT_PAUSE_SECONDS
    if is_short and stored.times_parked <= _MOST_SHORT_PAUSES:
        return
    is_outage = failure.code == tasks.FAILURE_CODE_TRANSIENT
    if _is_news(state, until, project, "outage" if is_outage else "limit", account.name):
        end = "its provider is back" if is_outage else f"{stored.parked_until.ToDatetime():%F %H:%M} UTC"
        yield Notice(names.ACCOUNT_PARKED, f"{account.name}, until {end}: {stored.message}")


def _is_news(state: State, quiet_until: float, *subject: str) -> bool:
    quiet = state.extension(_QuietUntil)
    if state.now < quiet.get(subject, 0) <= state.now + DAY:
        return False
    for over in [each for each, until in quiet.items() if until <= state.now]:
        del quiet[over]
    quiet[subject] = quiet_until
    return True
