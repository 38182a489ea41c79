"""Which ready task starts next, and on which node."""

import heapq
from collections.abc import Container
from itertools import islice

from taskyard_scheduler.core.dispatch import merge_lines
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.nodes import LOAD_AND_COST, NODE_ID, Node, Pool, Rank
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.queue import Lane, Route, first_open_tier
from taskyard_scheduler.core.model.record import PROCESSING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.tasks import lifecycle

# Where a task runs: the node, the executor, and the account that it spends.
Choice = tuple[Node, str, Account]
# A heap of a project's routes, by the key of their best task. The middle number breaks ties.
Routes = list[tuple[float, int, Route]]

# Bounds the cost of one placement. If more nodes than this are warm, the best-ranked probably is too.
_MOST_WARM_TRIED = 32


def place(state: State, paused: Container[str] = ()) -> None:
    """Fill free slots. Each goes to the project that runs least for its weight, and its best task."""
    for changed in state.unranked:
        if changed.pool is not None:
            changed.pool.update_rank(changed)
            state.open_pools[changed.pool] = None
    state.unranked.clear()
    if not state.queue.placeable or not _has_room(state):
        return

    turns = [(_share(project), project, routes) for project, routes in _contenders(state, paused).items()]
    heapq.heapify(turns)
    while turns:
        _, project, routes = turns[0]
        node = None if project.at_cap else _start_best(state, routes)
        if node is None:
            heapq.heappop(turns)
            continue
        state.virtual_time = project.virtual_time
        project.virtual_time += 1 / project.weight
        if node.rank is None and not _has_room(state):
            return
        if len(turns) > 1:
            heapq.heapreplace(turns, (_share(project), project, routes))
    merge_lines.lengthen(state, paused)


def _share(project: Project) -> tuple[float, float, str]:
    return project.counts[PROCESSING] / project.weight, project.virtual_time, project.name


def _has_room(state: State) -> bool:
    while state.open_pools:
        pool = next(reversed(state.open_pools))
        if pool.best() is not None:
            return True
        del state.open_pools[pool]
    return False


def _contenders(state: State, paused: Container[str]) -> dict[Project, Routes]:
    contenders: dict[Project, Routes] = {}
    for number, route in enumerate(state.queue.contending(state.nodes, state.nodes_by_name)):
        if route.heap and route.project.name not in paused:
            contenders.setdefault(route.project, []).append((route.heap[0][0], number, route))
    for project, routes in contenders.items():
        heapq.heapify(routes)
        # A project earns no credit by being idle.
        project.virtual_time = max(project.virtual_time, state.virtual_time)
    return {project: routes for project, routes in contenders.items() if not project.over_budget(state.now)}


def _start_best(state: State, routes: Routes) -> Node | None:
    """Start the best task of these routes that can start, and give its node."""
    while routes:
        order, number, route = routes[0]
        task = state.queue.peek(route)
        if task is not None and len(routes) > 1 and task.lane.heap[0] != order:
            heapq.heapreplace(routes, (task.lane.heap[0], number, route))
            continue
        choice = None if task is None else _choose(state, task.lane, task)
        if task is None or choice is None:
            heapq.heappop(routes)
            continue
        node, executor, account = choice
        if not node.has_free_slot and not _may_prefetch(task, node, executor, account):
            # Nothing may overtake it, so the node gets no more until this task has had the next free slot.
            node.rank, state.unranked[node] = None, None
            continue
        heapq.heappop(task.lane.heap)
        lifecycle.start(state, task, node, executor, account)
        assert node.pool is not None
        node.pool.update_rank(node)
        return node
    return None


def _may_prefetch(task: TaskRecord, node: Node, executor: str, account: Account) -> bool:
    """Only for a first run, so a task goes back unstarted, or is lost with others' node, once at most.
    And not for an urgent task, which could meanwhile lose a slot elsewhere to a lesser one."""
    return (
        executor in node.quick_executors
        and not task.runs
        and task.scheduling.priority_key >= 0
        and not task.scheduling.requirement.repos
        and not account.probing
    )


def _choose(state: State, lane: Lane, task: TaskRecord) -> Choice | None:
    tiers, named = lane.route.tiers, None
    if lane.requirement.node:
        named = state.nodes_called(lane.requirement.node, lane.project.name)
        theirs = {node.pool for node in named}
        tiers = [(name, {pool: pools[pool] for pool in pools if pool in theirs}) for name, pools in tiers]
    # With no fallback there is nothing to choose, and most tasks have none.
    tier = tiers[0] if len(tiers) == 1 else first_open_tier(tiers)
    if tier is None:
        return None
    executor, pools = tier
    avoid = "" if task.notes is None else task.notes.avoid_node
    best: Rank | None = None
    for pool, account in pools.items():
        rank = None if account.closed or account.at_cap else _best_in(pool, named, avoid)
        if rank is not None and (
            best is None or (rank[NODE_ID] == avoid, rank) < (best[NODE_ID] == avoid, best)
        ):
            best, chosen_account = rank, account
    if best is None:
        return None
    if lane.requirement.repos and named is None and (warm := _warm(state, lane, pools, best, avoid)):
        return warm[0], executor, warm[1]
    return state.nodes[best[NODE_ID]], executor, chosen_account


def _warm(
    state: State, lane: Lane, pools: dict[Pool, Account], best: Rank, avoid: str
) -> tuple[Node, Account] | None:
    """A node as good as the best by load and cost, which has the task's environment prepared."""
    found = []
    for id in islice(
        state.warm_nodes.nodes((lane.project.name, lane.requirement.repos[0])), _MOST_WARM_TRIED
    ):
        node = state.nodes[id]
        if (
            id != avoid
            and node.rank
            and node.rank[LOAD_AND_COST] == best[LOAD_AND_COST]
            and node.pool in pools
        ):
            account = pools[node.pool]
            if not (account.closed or account.at_cap):
                found.append((node.rank, node, account))
    return min(found)[1:] if found else None


def _best_in(pool: Pool, named: list[Node] | None, avoid: str) -> Rank | None:
    if named is not None:
        return min((node.rank for node in named if node.pool is pool and node.rank), default=None)
    return (pool.best_except(avoid) if avoid else None) or pool.best()
