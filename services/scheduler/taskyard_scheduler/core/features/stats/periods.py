"""How many of a project's tasks came and went, and what they waited and used."""

from taskyard.v1.stats_service_pb2 import Period
from taskyard_scheduler.core.features.stats.series import Series
from taskyard_scheduler.core.model.state import Kind
from taskyard_scheduler.core.tasks.budgets import add_usage

_SUMS = ("submitted", "completed", "failed", "cancelled", "waits", "wait_seconds")


def add(total: Period, more: Period) -> None:
    for name in _SUMS:
        setattr(total, name, getattr(total, name) + getattr(more, name))
    total.longest_wait_seconds = max(total.longest_wait_seconds, more.longest_wait_seconds)
    for code, count in more.failures.items():
        total.failures[code] += count
    for executor, usage in more.usage.items():
        add_usage(total.usage[executor], usage)


PERIODS = Series(Kind("period", Period), add)
