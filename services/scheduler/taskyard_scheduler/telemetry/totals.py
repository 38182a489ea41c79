"""Counters and histograms of events. They survive a reload, but not a restart of the process."""

from collections import Counter, defaultdict, deque
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from prometheus_client.core import Metric

from taskyard._support.enums import enum_word
from taskyard.v1 import event_pb2 as events
from taskyard.v1.event_pb2 import EVENT_TYPE_COMPLETED, EVENT_TYPE_PICKED_UP, EVENT_TYPE_RETRIED, Event
from taskyard.v1.task_pb2 import FailureCode, Usage
from taskyard_common.service.metrics import Capped, Histogram, counter, histogram
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.core.model.record import COMPLETED, PROCESSING
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.telemetry.backlog import Backlog

MOST_PROJECTS = 100
MOST_EXECUTORS = 50

_TASK_SECONDS = (0.01, 0.1, 1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14_400, 86_400)
_ENDINGS = {
    events.EVENT_TYPE_COMPLETED: "completed",
    events.EVENT_TYPE_FAILED: "failed",
    events.EVENT_TYPE_CANCELLED: "cancelled",
    events.EVENT_TYPE_REJECTED: "cancelled",
}
_REASONS = {
    code: enum_word(FailureCode.DESCRIPTOR, code) if code else "requeued" for code in FailureCode.values()
}
_project_and_type = itemgetter(2, 3)


class _BatchCounts(NamedTuple):
    """What a batch adds to the totals if it commits. Each entry starts with an executor's name."""

    waits: list[tuple[str, float]]
    run_times: list[tuple[str, float]]
    unfinished: list[tuple[str, int, bytes | None]]
    charges: list[tuple[str, str, Usage, Usage]]


class Totals:
    def __init__(self) -> None:
        self.projects = Capped(MOST_PROJECTS)
        # Only executors that have run something, so that misspelt names use up no places.
        self._executors = Capped(MOST_EXECUTORS)
        self._events: Counter[tuple[str, int]] = Counter()
        self._questions: Counter[str] = Counter()
        self._waits: defaultdict[str, Histogram] = defaultdict(partial(Histogram, _TASK_SECONDS))
        self._run_times: defaultdict[str, Histogram] = defaultdict(partial(Histogram, _TASK_SECONDS))
        self._unfinished_runs: Counter[tuple[str, str]] = Counter()
        self._retries = Counter(dict.fromkeys(_REASONS.values(), 0))
        self._tokens: Counter[tuple[str, str, str]] = Counter()
        self._costs: defaultdict[tuple[str, str], float] = defaultdict(float)
        # Of each running task: its executor and start, and the usage that has been counted.
        self._runs: dict[int, tuple[str, float]] = {}
        self._counted: dict[int, bytes] = {}
        self._uncommitted: deque[_BatchCounts] = deque()

    def resume(self, state: State, backlog: Backlog) -> None:
        """Take in a freshly loaded state."""
        self._runs.clear()
        self._counted.clear()
        self._uncommitted.clear()
        for task in state.tasks.values():
            if task.status == PROCESSING:
                self._runs[task.seq] = (task.executor, task.started_at)
                self._counted[task.seq] = task.noted.task.usage.SerializeToString()
            elif task.lane is None:
                backlog.review(task)

    def note(self, changes: Changes, backlog: Backlog) -> None:
        """Read a closed batch's tasks before the next changes them. This is on the per-task path."""
        waits, run_times, unfinished, charges = noted = _BatchCounts([], [], [], [])
        self._uncommitted.append(noted)
        tasks, runs, ready_at, began = changes.tasks, self._runs, backlog.ready_at, backlog.began
        for seq, task in tasks.items():
            if task.notes is not None and seq in runs:
                before, now = self._counted.get(seq, b""), task.notes.task.usage.SerializeToString()
                if now != before:
                    self._counted[seq] = now
                    charges.append(
                        (runs[seq][0], task.project.name, Usage.FromString(before), Usage.FromString(now))
                    )
            if task.lane is None and task.status != COMPLETED and task.status != PROCESSING:
                backlog.review(task)
        for _, seq, _, type, status, time, _, _, detail in changes.events:
            if type == EVENT_TYPE_PICKED_UP:
                task = tasks[seq]
                if task.notes is not None:
                    if seq in (task.notes.pipeline, task.notes.best_of):  # These complete without a node.
                        backlog.review(task)
                        continue
                    self._counted[seq] = task.notes.task.usage.SerializeToString()
                runs[seq] = (task.executor, time)
                waits.append((task.executor, time - ready_at.pop(seq, began)))
            elif status != PROCESSING and seq in runs:
                executor, started = runs.pop(seq)
                run_times.append((executor, time - started))
                if self._counted:
                    self._counted.pop(seq, None)
                if type != EVENT_TYPE_COMPLETED:
                    unfinished.append((executor, type, detail))

    def count(self, changes: Changes) -> None:
        """Add the oldest noted batch, which has now committed. Equal durations are observed in one step."""
        noted = self._uncommitted.popleft()
        for run in noted.unfinished:
            self._count_unfinished(*run)
        for charge in noted.charges:
            self._charge(*charge)
        for histograms, observed in ((self._waits, noted.waits), (self._run_times, noted.run_times)):
            for (executor, seconds), times in Counter(observed).items():
                histograms[self._executors[executor]].observe(max(seconds, 0), times)
        for (project, type), times in Counter(map(_project_and_type, changes.events)).items():
            self._events[self.projects[project], type] += times
            if type == events.EVENT_TYPE_ASKED:  # A pipeline, which is pending, only repeats its step's.
                own = sum(row[2:5] == (project, type, PROCESSING) for row in changes.events)
                self._questions[self.projects[project]] += own

    def _count_unfinished(self, executor: str, type: int, detail: bytes | None) -> None:
        reason = _REASONS[Event.FromString(detail or b"").failure.code]
        self._unfinished_runs[self._executors[executor], reason] += 1
        self._retries[reason] += type == EVENT_TYPE_RETRIED

    def _charge(self, executor: str, project: str, before: Usage, now: Usage) -> None:
        project, executor = self.projects[project], self._executors[executor]
        self._costs[project, executor] += now.cost_usd - before.cost_usd
        for kind in ("input", "cached_input", "output"):
            field = f"{kind}_tokens"
            self._tokens[project, executor, kind] += getattr(now, field) - getattr(before, field)

    def metrics(self) -> list[Metric]:
        # Series start at zero where they can, since Prometheus sees no increase in a first sample.
        projects = {*self.projects.values(), *(project for project, _ in self._events)}
        submitted = {project: self._events[project, events.EVENT_TYPE_CREATED] for project in projects}
        finished: Counter[tuple[str, str]] = Counter()
        for project in projects:
            for type, status in _ENDINGS.items():
                finished[project, status] += self._events[project, type]
        asked = {project: self._questions[project] for project in projects}
        runs = Counter({(name, "completed"): sum(each.counts) for name, each in self._run_times.items()})
        for (executor, reason), count in self._unfinished_runs.items():
            runs[executor, reason] = count
            runs[executor, "completed"] -= count
        lost = sum(count for (_, reason), count in runs.items() if reason == "node_lost")
        return [
            counter("tasks_submitted_total", "Tasks stored.", submitted, "project"),
            counter("tasks_finished_total", "Tasks that ended.", finished, "project", "status"),
            counter("questions_total", "Questions that tasks asked.", asked, "project"),
            counter("runs_total", "Runs that ended, by completed or cause.", runs, "executor", "outcome"),
            counter("retries_total", "Runs whose task went back to pending.", self._retries, "reason"),
            counter("lease_losses_total", "Runs lost with a node that vanished or restarted.", lost),
            counter("tokens_total", "Tokens that models used.", self._tokens, "project", "executor", "kind"),
            counter("cost_usd_total", "What models cost.", self._costs, "project", "executor"),
            histogram("queue_wait_seconds", "From ready to given to a node.", self._waits, "executor"),
            histogram("run_seconds", "From given to a node to ended.", self._run_times, "executor"),
        ]
