"""Ready tasks, grouped by what they require, so that placement never looks at the rest of the backlog."""

import heapq

from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.nodes import Pool
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import Requirement

SEQ_MASK = (1 << 48) - 1
# Empty lanes are kept up to this many, since finding a lane's pools again takes a pass over them all.
_SPARE_LANES = 1000

# An executor, and the pools that offer it, each with the account that it spends there.
Tier = tuple[str, dict[Pool, Account]]


def first_open_tier(tiers: list[Tier]) -> Tier | None:
    """A fallback is used only while the executors before it are parked or offline, not while busy."""
    for tier in tiers:
        for account in tier[1].values():
            if not account.closed:
                return tier
    return None


class Lane:
    """One project's ready tasks with one requirement, best first."""

    __slots__ = ("heap", "key_waiters", "project", "requirement", "size", "tiers")

    def __init__(self, project: Project, requirement: Requirement) -> None:
        self.project = project
        self.requirement = requirement
        self.size = 0
        # Priority key plus sequence number. An entry is stale once its task has left the lane.
        self.heap: list[int] = []
        # Entries set aside because their concurrency key is taken.
        self.key_waiters: dict[str, list[int]] = {}
        # For the executor and then each fallback, the pools that could run these tasks.
        self.tiers: list[Tier] = [(name, {}) for name in requirement.executors]

    def consider(self, pool: Pool) -> None:
        unfit = pool.abilities.unguided if self.project.guidance else ()
        offered = [(name, pools) for name, pools in self.tiers if name in pool.accounts and name not in unfit]
        if offered and pool.abilities.meet(self.project.name, self.requirement):
            for name, pools in offered:
                if pool.abilities.has_model(name, self.requirement):
                    pools[pool] = pool.accounts[name]

    @property
    def has_pools(self) -> bool:
        return any(pools for _, pools in self.tiers)


class Queue:
    def __init__(self, tasks: dict[int, TaskRecord]) -> None:
        self._tasks = tasks
        self._pools: dict[Pool, None] = {}
        self._most_lanes = _SPARE_LANES
        self.lanes: dict[tuple[Project, Requirement], Lane] = {}
        # Lanes that have both tasks and pools. Dicts keep the order, which keeps runs repeatable.
        self.placeable: dict[Lane, None] = {}
        self.key_holders: dict[tuple[Project, str], TaskRecord] = {}
        self._lanes_waiting: dict[tuple[Project, str], dict[Lane, None]] = {}

    def add(self, task: TaskRecord) -> None:
        scheduling = task.scheduling
        requirement = scheduling.requirement if task.notes is None else task.requirement
        lane = self.lanes.get((task.project, requirement)) or self._new_lane(task.project, requirement)
        task.lane = lane
        lane.size += 1
        heapq.heappush(lane.heap, scheduling.priority_key + task.seq)
        if lane.size == 1 and lane.has_pools:
            self.placeable[lane] = None

    def remove(self, task: TaskRecord) -> None:
        lane: Lane | None = task.lane
        if lane is None:
            return
        task.lane = None
        lane.size -= 1
        if not lane.size:
            lane.heap.clear()
            lane.key_waiters.clear()
            self.placeable.pop(lane, None)
        if task.scheduling.concurrency_key:
            self._wake_waiters(task)

    def peek(self, lane: Lane) -> TaskRecord | None:
        """The lane's best task whose concurrency key is free."""
        heap = lane.heap
        while heap:
            task = self._tasks.get(heap[0] & SEQ_MASK)
            if task is None or task.lane is not lane:
                heapq.heappop(heap)
            elif (key := task.scheduling.concurrency_key) and self.key_holder(task):
                heapq.heappush(lane.key_waiters.setdefault(key, []), heapq.heappop(heap))
                self._lanes_waiting.setdefault((task.project, key), {})[lane] = None
            else:
                return task
        return None

    def key_holder(self, task: TaskRecord) -> TaskRecord | None:
        """The running task that has this one's concurrency key."""
        return self.key_holders.get((task.project, task.scheduling.concurrency_key))

    def take_key(self, task: TaskRecord) -> None:
        self.key_holders[task.project, task.scheduling.concurrency_key] = task

    def release_key(self, task: TaskRecord) -> None:
        del self.key_holders[task.project, task.scheduling.concurrency_key]
        self._wake_waiters(task)

    def add_pool(self, pool: Pool) -> None:
        self._pools[pool] = None
        for lane in self.lanes.values():
            lane.consider(pool)
            if lane.size and lane.has_pools:
                self.placeable[lane] = None

    def reconsider(self, project: Project) -> None:
        """Take in a change to what the project asks of nodes."""
        for lane in self.lanes.values():
            if lane.project is project:
                lane.tiers = [(name, {}) for name in lane.requirement.executors]
                for pool in self._pools:
                    lane.consider(pool)
                if lane.size and lane.has_pools:
                    self.placeable[lane] = None
                else:
                    self.placeable.pop(lane, None)

    def remove_pool(self, pool: Pool) -> None:
        del self._pools[pool]
        for lane in self.lanes.values():
            for _, pools in lane.tiers:
                pools.pop(pool, None)
            if not lane.has_pools:
                self.placeable.pop(lane, None)

    def _wake_waiters(self, task: TaskRecord) -> None:
        """If the task's key is free, put back each lane's best waiter: any of them may have a node."""
        key = task.scheduling.concurrency_key
        if self.key_holder(task):
            return
        for lane in self._lanes_waiting.pop((task.project, key), ()):
            waiters = lane.key_waiters.pop(key, [])
            while waiters:
                entry = heapq.heappop(waiters)
                waiter = self._tasks.get(entry & SEQ_MASK)
                if waiter is not None and waiter.lane is lane:
                    heapq.heappush(lane.heap, entry)
                    break
            if waiters:
                lane.key_waiters[key] = waiters
                self._lanes_waiting.setdefault((task.project, key), {})[lane] = None

    def _new_lane(self, project: Project, requirement: Requirement) -> Lane:
        if len(self.lanes) >= self._most_lanes:
            self.lanes = {key: lane for key, lane in self.lanes.items() if lane.size}
            self._most_lanes = 2 * len(self.lanes) + _SPARE_LANES
        lane = self.lanes[project, requirement] = Lane(project, requirement)
        for pool in self._pools:
            lane.consider(pool)
        return lane
