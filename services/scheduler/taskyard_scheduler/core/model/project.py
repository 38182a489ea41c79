"""A project's settings, totals and place in the fair share."""

from taskyard.v1 import project_service_pb2
from taskyard.v1.task_pb2 import TASK_STATUS_PROCESSING, Budget, TaskStatus, Usage
from taskyard_common.internal.v1.stored_pb2 import ProjectTotals

DAY = 86_400


def used_up(budget: Budget, usage: Usage) -> bool:
    tokens = usage.input_tokens + usage.output_tokens
    return 0 < budget.tokens <= tokens or 0 < budget.cost_usd <= usage.cost_usd


class Project:
    def __init__(self, stored: project_service_pb2.Project, totals: ProjectTotals | None = None) -> None:
        self.name = stored.name
        self.stored = stored
        self.totals = totals or ProjectTotals(project=stored.name)
        # By status. The stored list may be older than some statuses.
        self.counts = list(self.totals.counts)
        self.counts += [0] * (max(TaskStatus.values()) + 1 - len(self.counts))
        self.awaiting_approval = 0
        # As in weighted fair queueing: it grows by 1 / weight with each start, and the lowest goes first
        # among projects that run equally much.
        self.virtual_time = 0.0
        self.guidance = ""  # The version of its instructions and skills, if it has any.
        self.read_settings()

    def read_settings(self) -> None:
        self.weight = self.stored.settings.weight or 1.0
        self.max_running = self.stored.settings.max_running
        self.guard_all = self.stored.settings.guard_all
        self.has_budget = self.stored.settings.HasField("daily_budget")

    @property
    def at_cap(self) -> bool:
        return 0 < self.max_running <= self.counts[TASK_STATUS_PROCESSING]

    def usage_today(self, now: float) -> Usage:
        if self.totals.day < now // DAY:
            self.totals.day = int(now // DAY)
            self.totals.usage_today.Clear()
        return self.totals.usage_today

    def over_budget(self, now: float) -> bool:
        settings = self.stored.settings
        return settings.HasField("daily_budget") and used_up(settings.daily_budget, self.usage_today(now))

    def current_totals(self) -> ProjectTotals:
        self.totals.counts[:] = self.counts
        return self.totals
