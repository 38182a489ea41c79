"""Ready tasks, grouped by what they require, so that placement never looks at the rest of the backlog.

Tasks with one requirement share a lane, and lanes that the same pools can run share a route. There can be a
lane for each task, so placement looks only at routes.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping

from taskyard_common.features import LANDING
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.nodes import Pool
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import SMALL_BYTES, Requirement

SEQ_MASK = (1 << 48) - 1
# Empty lanes are kept up to this many, since finding a lane's pools again takes a pass over them all.
_SPARE_LANES = 1000
_SPARE_ENTRIES = 64

# An executor, and the pools that offer it, each with the account that it spends there.
Tier = tuple[str, dict[Pool, Account]]
# A heap of lanes' numbers, each after an entry of that lane.
LaneHeap = list[tuple[float, int]]
# Each pool that could run a task, with each of the task's executors that it could use.
Offers = tuple[tuple[Pool, str], ...]
# The executors, the node if one is named, and the offers.
RouteKey = tuple[tuple[str, ...], str, Offers]


def first_open_tier(tiers: list[Tier]) -> Tier | None:
    """A fallback is used only while the executors before it are parked or offline, not while busy."""
    for tier in tiers:
        for account in tier[1].values():
            if not account.closed:
                return tier
    return None


class Route:
    """One project's lanes that can go to the same nodes. If one's task finds no slot, none does."""

    __slots__ = ("heap", "key", "lanes", "node", "offers", "project", "set_aside", "size", "tiers")

    def __init__(self, project: Project, key: RouteKey) -> None:
        self.project, self.key = project, key
        executors, self.node, self.offers = key
        # For the executor and then each fallback, the pools that could run these tasks.
        self.tiers: list[Tier] = [
            (name, {pool: pool.accounts[name] for pool, offered in self.offers if offered == name})
            for name in executors
        ]
        self.lanes: dict[int, Lane] = {}
        self.heap: LaneHeap = []  # An item is stale unless it has its lane's `listed`.
        self.size = self.set_aside = 0


class Lane:
    """One project's ready tasks with one requirement, best first."""

    __slots__ = (
        "heap",
        "key_waiters",
        "listed",
        "number",
        "project",
        "requirement",
        "route",
        "set_aside",
        "size",
    )

    def __init__(self, number: int, requirement: Requirement, route: Route) -> None:
        self.number, self.requirement, self.route, self.project = number, requirement, route, route.project
        self.size = 0
        # Priority key plus sequence number. An entry is stale once its task has left the lane.
        self.heap: list[int] = []
        # Its place in the route's heap, which is never behind its best entry.
        self.listed: float = math.inf
        # Entries set aside because their concurrency key is taken, and how many those are.
        self.key_waiters: dict[str, list[int]] = {}
        self.set_aside = 0


class Queue:
    def __init__(self, tasks: dict[int, TaskRecord]) -> None:
        self._tasks = tasks
        self._pools: dict[Pool, None] = {}
        self._most_lanes = _SPARE_LANES
        self._numbers = itertools.count()
        self.lanes: dict[tuple[Project, Requirement], Lane] = {}
        self.routes: dict[Project, dict[RouteKey, Route]] = {}
        # Routes that have both tasks and pools, by the node that they name. Dicts keep runs repeatable.
        self.placeable: dict[str, dict[Route, None]] = {}
        self.key_holders: dict[tuple[Project, str], TaskRecord] = {}
        # Deliveries can share their key. The first in each line counts as its holder.
        self.merge_lines: dict[tuple[Project, str], list[TaskRecord]] = {}
        # By concurrency key and route, each lane's best waiter.
        self._waiting: dict[tuple[Project, str], dict[Route, LaneHeap]] = {}

    def add(self, task: TaskRecord) -> None:
        scheduling = task.scheduling
        wanted = scheduling.requirement if task.notes is None else task.requirement
        lane = self.lanes.get((task.project, wanted)) or self._new_lane(task.project, wanted)
        route, entry = lane.route, scheduling.priority_key + task.seq
        task.lane = lane
        lane.size += 1
        route.size += 1
        heapq.heappush(lane.heap, entry)
        if entry < lane.listed:
            self._list(lane)
        if route.size == 1:
            self._review(route)

    def remove(self, task: TaskRecord) -> None:
        lane: Lane | None = task.lane
        if lane is None:
            return
        task.lane, route = None, lane.route
        lane.size -= 1
        route.size -= 1
        if not lane.size:
            lane.heap.clear()
            lane.key_waiters.clear()
            route.set_aside -= lane.set_aside
            lane.listed, lane.set_aside = math.inf, 0
            if not route.size:
                self._review(route)
            if len(task.scheduling.encoded) > SMALL_BYTES:
                del self.lanes[lane.project, lane.requirement]
                self._leave(lane)
        elif len(lane.heap) > 2 * lane.size + _SPARE_ENTRIES:
            lane.heap = sorted({entry for entry in lane.heap if self._task_at(lane, entry)})
        if task.scheduling.concurrency_key:
            self._wake_waiters(task)

    def contending(self, *nodes: Mapping[str, object]) -> Iterator[Route]:
        """The placeable routes that name no node, or a key of these."""
        placeable = self.placeable
        yield from placeable.get("", ())
        if len(placeable) > ("" in placeable):
            # Each intersection walks its smaller side.
            for name in sorted({name for known in nodes for name in placeable.keys() & known.keys() if name}):
                yield from placeable[name]

    def peek(self, route: Route) -> TaskRecord | None:
        """The route's best task whose concurrency key is free. It is first in its lane's heap."""
        heap = route.heap
        while heap:
            listed, number = heap[0]
            lane = route.lanes.get(number)
            if lane is None or lane.listed != listed:
                heapq.heappop(heap)
            elif (task := self._peek(lane)) is None:
                heapq.heappop(heap)
                lane.listed = math.inf
            elif len(heap) == 1 or lane.heap[0] == listed:
                return task
            else:
                lane.listed = lane.heap[0]
                heapq.heapreplace(heap, (lane.listed, number))
        return None

    def key_holder(self, task: TaskRecord) -> TaskRecord | None:
        """The running task that has this one's concurrency key."""
        return self.key_holders.get((task.project, task.scheduling.concurrency_key))

    def take_key(self, task: TaskRecord) -> None:
        key = (task.project, task.scheduling.concurrency_key)
        self.key_holders.setdefault(key, task)
        if LANDING in task.scheduling.requirement.features:
            self.merge_lines.setdefault(key, []).append(task)

    def release_key(self, task: TaskRecord) -> None:
        key = (task.project, task.scheduling.concurrency_key)
        if line := self.merge_lines.get(key):
            line.remove(task)
            if line:
                self.key_holders[key] = line[0]
                return
            del self.merge_lines[key]
        del self.key_holders[key]
        self._wake_waiters(task)

    def next_waiter(self, holder: TaskRecord) -> TaskRecord | None:
        """The best of the tasks that placement has set aside for this one's key."""
        key, found = holder.scheduling.concurrency_key, {}
        for route, heap in self._waiting.get((holder.project, key), {}).items():
            while heap:
                entry, number = heap[0]
                lane = route.lanes.get(number)
                if lane is None or lane.key_waiters.get(key, ())[:1] != [entry]:
                    heapq.heappop(heap)
                elif task := self._task_at(lane, int(entry)):
                    found[entry] = task
                    break
                else:
                    heapq.heappop(heap)
                    self._put_back(lane, key)
        return found[min(found)] if found else None

    def add_pool(self, pool: Pool) -> None:
        self._pools[pool] = None
        for route in self._routes_in_reach(pool):
            gaining: dict[Offers, list[Lane]] = {}
            for lane in () if pool.accounts.keys().isdisjoint(route.key[0]) else route.lanes.values():
                if offers := _offers(pool, lane.project, lane.requirement):
                    gaining.setdefault(offers, []).append(lane)
            for offers, lanes in gaining.items():
                self._move(route, lanes, route.offers + offers)
        self._regroup_waiters()

    def remove_pool(self, pool: Pool) -> None:
        del self._pools[pool]
        for route in self._routes_in_reach(pool):
            others = tuple(offer for offer in route.offers if offer[0] is not pool)
            if len(others) < len(route.offers):
                self._move(route, list(route.lanes.values()), others)
        self._regroup_waiters()

    def reconsider(self, project: Project) -> None:
        """Take in a change to what the project asks of nodes."""
        for route in list(self.routes.get(project, {}).values()):
            moving: dict[Offers, list[Lane]] = {}
            for lane in route.lanes.values():
                if (offers := self.offers_for(project, lane.requirement)) != route.offers:
                    moving.setdefault(offers, []).append(lane)
            for offers, lanes in moving.items():
                self._move(route, lanes, offers)
        self._regroup_waiters()

    def offers_for(self, project: Project, wanted: Requirement) -> Offers:
        return tuple(offer for pool in self._pools for offer in _offers(pool, project, wanted))

    def _routes_in_reach(self, pool: Pool) -> list[Route]:
        served = (routes for project, routes in self.routes.items() if pool.abilities.serves(project.name))
        return [route for routes in served for route in routes.values()]

    def _task_at(self, lane: Lane, entry: int) -> TaskRecord | None:
        task = self._tasks.get(entry & SEQ_MASK)
        return task if task is not None and task.lane is lane else None

    def _peek(self, lane: Lane) -> TaskRecord | None:
        heap = lane.heap
        while heap:
            task = self._tasks.get(heap[0] & SEQ_MASK)
            if task is None or task.lane is not lane:
                heapq.heappop(heap)
            elif (key := task.scheduling.concurrency_key) and self.key_holder(task):
                entry, waiters = heapq.heappop(heap), lane.key_waiters.setdefault(key, [])
                heapq.heappush(waiters, entry)
                lane.set_aside += 1
                lane.route.set_aside += 1
                if waiters[0] == entry:
                    self._list_waiter(lane, key)
            else:
                return task
        return None

    def _list(self, lane: Lane) -> None:
        route, lane.listed = lane.route, lane.heap[0]
        heapq.heappush(route.heap, (lane.listed, lane.number))
        if len(route.heap) > 2 * len(route.lanes) + _SPARE_ENTRIES:
            route.heap = sorted((each.listed, each.number) for each in route.lanes.values() if each.heap)

    def _review(self, route: Route) -> None:
        if route.size and route.offers:
            self.placeable.setdefault(route.node, {})[route] = None
        elif route in (routes := self.placeable.get(route.node, {})):
            route.heap.clear()
            del routes[route]
            if not routes:
                del self.placeable[route.node]

    def _list_waiter(self, lane: Lane, key: str) -> None:
        heap = self._waiting.setdefault((lane.project, key), {}).setdefault(lane.route, [])
        heapq.heappush(heap, (lane.key_waiters[key][0], lane.number))

    def _put_back(self, lane: Lane, key: str) -> bool:
        """Return a lane's best waiter for a key to its heap. False if that task has left."""
        entry = heapq.heappop(waiters := lane.key_waiters[key])
        lane.set_aside -= 1
        lane.route.set_aside -= 1
        if waiters:
            self._list_waiter(lane, key)
        else:
            del lane.key_waiters[key]
        if self._task_at(lane, entry) is None:
            return False
        heapq.heappush(lane.heap, entry)
        if entry < lane.listed:
            self._list(lane)
        return True

    def _wake_waiters(self, task: TaskRecord) -> None:
        """If the task's key is free, put back each route's best waiter: any of them may have a node."""
        key = task.scheduling.concurrency_key
        if self.key_holder(task) or not (by_route := self._waiting.get((task.project, key))):
            return
        for route, heap in list(by_route.items()):
            while heap:
                entry, number = heapq.heappop(heap)
                lane = route.lanes.get(number)
                if lane and lane.key_waiters.get(key, ())[:1] == [entry] and self._put_back(lane, key):
                    break
            if not heap:
                del by_route[route]
        if not by_route:
            del self._waiting[task.project, key]

    def _regroup_waiters(self) -> None:
        """Lanes have changed routes, so any of them may now have its route's best waiter."""
        waiting, self._waiting = self._waiting, {}
        for lane in self.lanes.values() if waiting else ():
            for key in list(lane.key_waiters):
                while key in lane.key_waiters and not self._put_back(lane, key):
                    pass

    def _route(self, project: Project, key: RouteKey) -> Route:
        routes = self.routes.setdefault(project, {})
        if key not in routes:
            routes[key] = Route(project, key)
        return routes[key]

    def _leave(self, lane: Lane) -> None:
        route = lane.route
        del route.lanes[lane.number]
        if not route.lanes:
            del self.routes[route.project][route.key]

    def _move(self, old: Route, lanes: list[Lane], offers: Offers) -> None:
        new = self._route(old.project, (*old.key[:2], offers))
        for lane in lanes:
            self._leave(lane)
            old.size, old.set_aside = old.size - lane.size, old.set_aside - lane.set_aside
            new.size, new.set_aside = new.size + lane.size, new.set_aside + lane.set_aside
            new.lanes[lane.number] = lane
            lane.route, lane.listed = new, math.inf
            if lane.heap:
                self._list(lane)
        self._review(old)
        self._review(new)

    def _new_lane(self, project: Project, wanted: Requirement) -> Lane:
        if len(self.lanes) >= self._most_lanes:
            for empty in [lane for lane in self.lanes.values() if not lane.size]:
                del self.lanes[empty.project, empty.requirement]
                self._leave(empty)
            self._most_lanes = 2 * len(self.lanes) + _SPARE_LANES
        route = self._route(project, (wanted.executors, wanted.node, self.offers_for(project, wanted)))
        lane = self.lanes[project, wanted] = Lane(next(self._numbers), wanted, route)
        route.lanes[lane.number] = lane
        return lane


def _offers(pool: Pool, project: Project, wanted: Requirement) -> Offers:
    unfit = pool.abilities.unguided if project.guidance else ()
    offers = tuple((pool, name) for name in wanted.executors if name not in unfit and pool.runs(name, wanted))
    return offers if offers and pool.abilities.meet(project.name, wanted) else ()
