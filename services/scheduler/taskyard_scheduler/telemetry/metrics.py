"""The scheduler's metrics. docs/reference/monitoring.md describes them."""

from collections import Counter, defaultdict

from prometheus_client.core import Metric

from taskyard_common.service.metrics import CALL_SECONDS, Capped, Histogram, counter, gauge, histogram
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.core.model.record import FAILED, PROCESSING
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.replica import Observer, Replica
from taskyard_scheduler.telemetry.backlog import Backlog
from taskyard_scheduler.telemetry.totals import MOST_EXECUTORS, Totals

_MOST_ACCOUNTS = 50


class Metrics(Observer):
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._totals = Totals()
        self._wanted_executors, self._accounts = Capped(MOST_EXECUTORS), Capped(_MOST_ACCOUNTS)
        self._commits = Histogram(CALL_SECONDS)
        self._takeovers = 0

    def loading(self, state: State) -> None:
        state.queue = Backlog(state)

    def loaded(self, state: State) -> None:
        self._totals.resume(state, _backlog(state))
        self._takeovers += 1

    def closed(self, changes: Changes) -> None:
        if changes.tasks:
            self._totals.note(changes, _backlog(self._replica.state))

    def committed(self, changes: Changes, seconds: float) -> None:
        if changes.tasks:
            self._totals.count(changes)
        if changes.tasks or changes.documents:
            self._commits.observe(seconds)

    async def measure(self) -> list[Metric]:
        state = self._replica.state
        # A standby says nothing of the state, so that a sum over all schedulers is right.
        led = [] if state is None else [*self._tasks(state), *self._fleet(state), *await self._blocked(state)]
        return [
            gauge("leader", "1 while this scheduler leads.", state is not None),
            counter("takeovers_total", "Times that it took the lead or reloaded its state.", self._takeovers),
            histogram("commit_seconds", "How long the database took to commit a batch.", self._commits),
            gauge("store_reads", "Reads that wait for the database.", self._replica.store.reads_waiting),
            *self._totals.metrics(),
            *led,
        ]

    def _tasks(self, state: State) -> list[Metric]:
        running, dead, spent = Counter[str](), Counter[str](), defaultdict[str, float](float)
        for project in state.projects.values():
            name = self._totals.projects[project.name]
            running[name] += project.counts[PROCESSING]
            dead[name] += project.counts[FAILED] - project.totals.dependency_failures
            spent[name] += project.usage_today(state.now).cost_usd
        return [
            gauge("running_tasks", "Tasks with a running attempt.", running, "project"),
            gauge(
                "dead_letter_tasks", "Failed tasks, without those that a dependency failed.", dead, "project"
            ),
            gauge("cost_today_usd", "What models have cost since midnight UTC.", spent, "project"),
            gauge("backlog_usage_ratio", "Unfinished tasks over max_backlog.", _fullness(state)),
        ]

    async def _blocked(self, state: State) -> list[Metric]:
        blocked, runnable = await _backlog(state).count()
        pending, wanted = Counter[tuple[str, str]](), Counter[str]()
        for (project, blocker), count in blocked.items():
            pending[self._totals.projects[project.name], blocker] += count
        for executor, count in runnable.most_common():
            wanted[self._wanted_executors[executor]] += count
        wanted.update(dict.fromkeys(self._wanted_executors, 0))
        return [
            gauge("pending_tasks", "Pending tasks, by what they wait for.", pending, "project", "blocker"),
            gauge("runnable_tasks", "Pending tasks that more nodes would start.", wanted, "executor"),
        ]

    def _fleet(self, state: State) -> list[Metric]:
        present = [node for node in state.nodes.values() if not node.stored.gone]
        online = list(state.connections.values())
        nodes = {"online": len(online), "out_of_touch": sum(node.connection is None for node in present)}
        slots = {
            "busy": sum(node.busy_slots for node in online),
            "free": sum(node.slots - node.busy_slots for node in online if node.takes_work),
        }
        logins = sum(len(node.stored.node.parked_executors) for node in present)
        running, parked = Counter[str](), Counter[str]()
        for account in state.accounts.values():
            running[self._accounts[account.name]] += account.running
            parked[self._accounts[account.name]] += account.parked or account.probing
        return [
            gauge("nodes", "Nodes that have a lease.", nodes, "state"),
            gauge("slots", "Slots of online nodes.", slots, "state"),
            gauge("linked_gateways", "Gateways that are linked to the leader.", len(state.links)),
            gauge("refused_logins", "Executors that are parked on a node for their login.", logins),
            gauge("account_running_tasks", "Attempts that run under an account.", running, "account"),
            gauge("account_parked", "1 while an account waits out a usage limit.", parked, "account"),
        ]


def _backlog(state: State | None) -> Backlog:
    assert state is not None and isinstance(state.queue, Backlog)
    return state.queue


def _fullness(state: State) -> float:
    return len(state.tasks) / state.policy.max_backlog
