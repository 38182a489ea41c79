"""Counting what happens to tasks as it happens."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from taskyard.v1 import stats_service_pb2 as api
from taskyard.v1.event_pb2 import (
    EVENT_TYPE_CANCELLED,
    EVENT_TYPE_COMPLETED,
    EVENT_TYPE_CREATED,
    EVENT_TYPE_FAILED,
    EVENT_TYPE_PICKED_UP,
    EVENT_TYPE_REJECTED,
    EVENT_TYPE_RETRIED,
    Event,
)
from taskyard.v1.task_pb2 import CHECK_VERDICT_VERIFIED, FailureCode, Result, Usage
from taskyard_scheduler.core.features.stats import parts, payoffs
from taskyard_scheduler.core.features.stats.periods import PERIODS
from taskyard_scheduler.core.model.changes import EVENT_PROJECT, EventRow
from taskyard_scheduler.core.model.record import (
    CANCELLED,
    COMPLETED,
    FAILED,
    FINISHED,
    PENDING,
    PROCESSING,
    Status,
    TaskRecord,
)
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.tasks.budgets import add_usage

_NOTHING, _NO_RESULT = Usage(), Result()


class _UsedBefore(dict[int, Usage]):
    """By running task, what it had used before this run."""


def _used_before_run(task: TaskRecord) -> Usage:
    used = Usage()
    add_usage(used, task.noted.task.usage)
    add_usage(used, task.noted.run_usage, -1)
    return used


def restore_usage(state: State) -> None:
    running = (task for task in state.tasks.values() if task.status == PROCESSING)
    state.extension(_UsedBefore).update((task.seq, _used_before_run(task)) for task in running)


def count_events(state: State, rows: list[EventRow]) -> None:
    for project, own in groupby(rows, itemgetter(EVENT_PROJECT)):
        _count(state, PERIODS.to_change(state, project, state.now), own)


def _count(state: State, period: api.Period, rows: Iterable[EventRow]) -> None:
    """This runs three times for every task, so the common events come first and stay in local variables."""
    tasks, used_before = state.tasks, state.extension(_UsedBefore)
    submitted = completed = 0
    waits = []
    for _, seq, _, event, status, time, _, _, detail in rows:
        task = tasks[seq]
        if event == EVENT_TYPE_COMPLETED:
            completed += 1
            before = used_before.pop(seq, None)
            if task.notes is not None or (wanted := task.scheduling.requirement).repos or wanted.choices:
                _count_end(state, period, task, before, status, None)
        elif event == EVENT_TYPE_PICKED_UP:
            used_before[seq] = _NOTHING if task.notes is None else _used_before_run(task)
            if since := task.due_at:
                waits.append(time - since if time > since else 0.0)
                if (wanted := task.scheduling.requirement).repos or wanted.choices:
                    payoffs.count(state, task, api.Payoff(waits=1, wait_seconds=waits[-1]))
        elif event == EVENT_TYPE_CREATED:
            submitted += 1
        elif event in (EVENT_TYPE_RETRIED, EVENT_TYPE_FAILED, EVENT_TYPE_CANCELLED, EVENT_TYPE_REJECTED):
            _count_end(state, period, task, used_before.pop(seq, None), status, detail)
    period.submitted += submitted
    period.completed += completed
    if waits:
        period.waits += len(waits)
        period.wait_seconds += sum(waits)
        period.longest_wait_seconds = max(period.longest_wait_seconds, *waits)


def _count_end(
    state: State,
    period: api.Period,
    task: TaskRecord,
    before: Usage | None,
    status: Status,
    detail: bytes | None,
) -> None:
    """The end of a run, of a task or of both. `before` is None if no run has ended."""
    used = _count_usage(period, task, before)
    known = parts.take(state, task) if task.is_pipeline or task.has_candidates else None
    period.cancelled += status == CANCELLED
    # One that fails through a step or a candidate adds no second failure.
    if status in (PENDING, FAILED) and not (known and known.has_failed):
        period.failed += status == FAILED
        if detail and (code := Event.FromString(detail).failure.code):
            period.failures[FailureCode.Name(code)] += 1

    wanted = task.scheduling.requirement
    has_payoff = (wanted.repos or wanted.choices) and task.started_at and not task.has_candidates
    has_result = has_payoff and before is not None and known is None
    result = Result.FromString(task.result or b"") if has_result else _NO_RESULT
    if known is None:
        parts.remember(state, task, status, result)
    if has_payoff:
        payoff = payoffs.of_run(used, result.evidence)
        if status in FINISHED and (task.is_pipeline or not task.noted.pipeline):
            is_verified = known.is_verified if known else result.receipt.verdict == CHECK_VERDICT_VERIFIED
            payoff.tasks, payoff.verified = 1, int(is_verified and status == COMPLETED)
            payoff.follow_ups = int(bool(task.noted.review.carries))
        payoffs.count(state, task, payoff)


def _count_usage(period: api.Period, task: TaskRecord, before: Usage | None) -> Usage:
    """Gives what the run has used."""
    if before is None or task.noted.task.usage == before:
        return _NOTHING
    used = Usage()
    add_usage(used, task.noted.task.usage)
    add_usage(used, before, -1)
    add_usage(period.usage[task.executor], used)
    return used
