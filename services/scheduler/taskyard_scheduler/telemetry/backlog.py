"""What the pending tasks wait for, kept so that a scrape never looks at one of them."""

import asyncio
from collections import Counter
from functools import cache, partial
from itertools import islice
from time import thread_time

from taskyard._support.enums import word
from taskyard_common.candidates import PICK_EXECUTOR
from taskyard_scheduler.core.dispatch.blockers import fleet_blocker, project_blockers
from taskyard_scheduler.core.dispatch.runnable import Runnable
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.queue import Lane, Queue
from taskyard_scheduler.core.model.record import PENDING, TaskRecord
from taskyard_scheduler.core.model.state import State

# There can be as many lanes as tasks, so a scrape's work is bounded, and it yields after each slice.
_MOST_LANES = 5000
_MOST_SECONDS = 0.1
_SLICE_SECONDS = 0.001
_CURED_BY_NODES = ("no_node", "slots", "credential", "quota")


class Backlog(Queue):
    """The queue, which also notes when each task became ready, and what holds those that are not."""

    def __init__(self, state: State) -> None:
        super().__init__(state.tasks)
        self._state = state
        self.began = state.now
        # Without the tasks that were ready when the state was loaded.
        self.ready_at: dict[int, float] = {}
        self._gates: dict[int, tuple[Project, str]] = {}
        self._gated: Counter[tuple[Project, str]] = Counter()

    def add(self, task: TaskRecord) -> None:
        Queue.add(self, task)
        if (now := self._state.now) != self.began:
            self.ready_at[task.seq] = now
        if task.seq in self._gates:
            self._gated[self._gates.pop(task.seq)] -= 1

    def review(self, task: TaskRecord) -> None:
        """Take in a change to a task that is in no lane and does not run."""
        self.ready_at.pop(task.seq, None)
        if task.seq in self._gates:
            self._gated[self._gates.pop(task.seq)] -= 1
        if task.status == PENDING:
            gate = self._gates[task.seq] = (task.project, self._gate(task))
            self._gated[gate] += 1

    def _gate(self, task: TaskRecord) -> str:
        if task.held:
            return "approval"
        if task.has_question and task.noted.task.question.task_id == task.id:
            return "question"
        if task.noted.pipeline == task.seq:
            return "pipeline"
        if task.seq in self._state.waiting_on:
            return "dependency"
        if task.has_candidates and task.started_at:
            return "pick" if task.executor == PICK_EXECUTOR else "candidates"
        return "backoff" if task.runs else "delay"

    async def count(self) -> tuple[Counter[tuple[Project, str]], Counter[str]]:
        """Pending tasks by project and blocker, and by executor those that more nodes would start."""
        blocked, runnable = +self._gated, Counter[str]()
        sizes = [(lane, lane.size) for lane in islice(self.lanes.values(), _MOST_LANES) if lane.size]
        if len(self.lanes) > _MOST_LANES:
            beyond = Counter({project: project.counts[PENDING] for project in self._state.projects.values()})
            for (project, _), size in blocked.items():
                beyond[project] -= size
            for lane, size in sizes:
                beyond[lane.project] -= size
            blocked.update({(project, "unknown"): size for project, size in (+beyond).items()})

        runnable_in = cache(partial(Runnable, self._state))
        spent, since = 0.0, thread_time()
        for lane, size in sizes:
            keyed = min(lane.set_aside, size)
            blocker = self._blocker(lane) if spent < _MOST_SECONDS else "unknown"
            blocked[lane.project, "concurrency_key"] += keyed
            blocked[lane.project, blocker] += size - keyed
            if blocker in _CURED_BY_NODES and (executor := runnable_in(lane.project).executor(lane.route)):
                runnable[executor] += size - keyed
            if (lasted := thread_time() - since) > _SLICE_SECONDS:
                await asyncio.sleep(0)
                spent, since = spent + lasted, thread_time()
        return +blocked, runnable

    def _blocker(self, lane: Lane) -> str:
        own = next(project_blockers(self._state, lane.project), None)
        blocker = own or fleet_blocker(self._state, lane.project, lane.requirement)
        return word(blocker, "kind")
