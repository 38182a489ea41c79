"""Deliveries that start before their turn, on the node of those ahead of them, which keeps their order."""

from collections.abc import Container

from taskyard_common.features import CHECK_AHEAD, LANDING
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.tasks import lifecycle


def lengthen(state: State, paused: Container[str]) -> None:
    """Use the slots that no other task wants."""
    for line in state.queue.merge_lines.values():
        project = line[0].project
        if project.name not in paused and not project.over_budget(state.now):
            while not project.at_cap and _start_next(state, line):
                pass


def _start_next(state: State, line: list[TaskRecord]) -> bool:
    node = state.nodes[line[0].node_id]
    if not node.has_free_slot or node.pool is None or CHECK_AHEAD not in node.abilities.features:
        return False
    if any(each.noted.step.resolve for each in line):  # Its rebase would take its turn.
        return False
    task = state.queue.next_waiter(line[0])
    # A later run has the branch to itself, since the others' work may be what ended the first.
    if task is None or task.runs or LANDING not in task.requirement.features:
        return False
    executor, pools = task.lane.route.tiers[0]
    account = pools.get(node.pool)
    if account is None or account.closed or account.at_cap:
        return False
    if (named := task.requirement.node) and node not in state.nodes_called(named, task.project.name):
        return False
    lifecycle.start(state, task, node, executor, account)
    node.pool.update_rank(node)
    return True
