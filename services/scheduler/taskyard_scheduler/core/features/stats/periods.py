"""Each project's figures by the minute, hour and day.

The latest period of each length is a live document, and the earlier ones are archived under keys that
can be computed. A period is added to the next longer one when it closes, so a commit writes one minute.
"""

from taskyard._support.times import timestamp
from taskyard.v1.stats_service_pb2 import Period
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import numbered
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks.budgets import add_usage

PERIODS = Kind("period", Period)
MINUTE, HOUR = 60, 3600

_KEPT_FOR = {MINUTE: DAY, HOUR: 30 * DAY, DAY: 732 * DAY}
_NEXT_LONGER = {MINUTE: HOUR, HOUR: DAY}
_SUMS = ("submitted", "completed", "failed", "cancelled", "waits", "wait_seconds")


def add(total: Period, more: Period) -> None:
    for name in _SUMS:
        setattr(total, name, getattr(total, name) + getattr(more, name))
    total.longest_wait_seconds = max(total.longest_wait_seconds, more.longest_wait_seconds)
    for code, count in more.failures.items():
        total.failures[code] += count
    for executor, usage in more.usage.items():
        add_usage(total.usage[executor], usage)


def to_change(state: State, project: str, length: int, time: float) -> Period:
    """The period that holds this time, or the latest one if the clock has gone back."""
    log, start = f"{project}/{length}", int(time // length) * length
    period = state.documents(PERIODS).get(log)
    if period is not None and period.start.seconds < start:
        closed = period.start.seconds
        state.archive(PERIODS, numbered.key_of(log, closed // length), period, closed + _KEPT_FOR[length])
        if length in _NEXT_LONGER:
            add(to_change(state, project, _NEXT_LONGER[length], closed), period)
        period = None
    if period is None:
        period = Period(start=timestamp(start))
    state.save(PERIODS, log, period)
    return period


def latest(state: State, project: str, length: int, count: int) -> Reading[list[Period]]:
    last = int(state.now // length)
    numbers = range(last - count + 1, last + 1)
    parts = yield from numbered.read(state, PERIODS, f"{project}/{length}", numbers)
    live = (state.documents(PERIODS).get(f"{project}/{each}") for each in _KEPT_FOR if each <= length)
    periods = {number: Period(start=timestamp(number * length)) for number in numbers}
    for part in (*parts, *filter(None, live)):
        if (number := min(part.start.seconds // length, last)) in periods:
            add(periods[number], part)
    return list(periods.values())
