"""Counting what happens to tasks as it happens, and answering GetStats."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from taskyard.v1 import stats_service_pb2 as api
from taskyard.v1.event_pb2 import (
    EVENT_TYPE_COMPLETED,
    EVENT_TYPE_CREATED,
    EVENT_TYPE_FAILED,
    EVENT_TYPE_PICKED_UP,
    EVENT_TYPE_RETRIED,
    Event,
)
from taskyard.v1.task_pb2 import FailureCode, Usage
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.stats import periods
from taskyard_scheduler.core.model.changes import EVENT_PROJECT, EventRow
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.record import CANCELLED, PROCESSING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks.budgets import add_usage

_LENGTHS = {api.RESOLUTION_MINUTE: periods.MINUTE, api.RESOLUTION_HOUR: periods.HOUR, api.RESOLUTION_DAY: DAY}
_NOTHING = Usage()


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
        _count(state, periods.to_change(state, project, periods.MINUTE, state.now), own)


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
            if task.notes is not None:
                _count_usage(period, task, before)
        elif event == EVENT_TYPE_PICKED_UP:
            used_before[seq] = _NOTHING if task.notes is None else _used_before_run(task)
            if since := task.due_at:
                waits.append(time - since if time > since else 0.0)
        elif event == EVENT_TYPE_CREATED:
            submitted += 1
        elif event in (EVENT_TYPE_RETRIED, EVENT_TYPE_FAILED) or status == CANCELLED:
            _count_usage(period, task, used_before.pop(seq, None))
            period.failed += event == EVENT_TYPE_FAILED
            period.cancelled += status == CANCELLED
            if status != CANCELLED and detail and (code := Event.FromString(detail).failure.code):
                period.failures[FailureCode.Name(code)] += 1
    period.submitted += submitted
    period.completed += completed
    if waits:
        period.waits += len(waits)
        period.wait_seconds += sum(waits)
        period.longest_wait_seconds = max(period.longest_wait_seconds, *waits)


def _count_usage(period: api.Period, task: TaskRecord, before: Usage | None) -> None:
    """`before` is None if no run has ended."""
    if before is not None and (used := task.noted.task.usage) != before:
        add_usage(period.usage[task.executor], used)
        add_usage(period.usage[task.executor], before, -1)


def get_stats(state: State, request: api.GetStatsRequest, caller: Caller) -> Reading[api.GetStatsResponse]:
    length = _LENGTHS[request.resolution]
    found = yield from periods.latest(state, state.project(request.project).name, length, request.periods)
    response = api.GetStatsResponse(periods=found, total=api.Period(start=found[0].start))
    response.period_length.seconds = length
    for period in found:
        periods.add(response.total, period)
    return response
