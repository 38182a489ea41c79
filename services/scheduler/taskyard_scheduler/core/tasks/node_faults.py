"""Telling a node's fault from one that a task brings to each node that it runs on."""

from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State

# So that no task goes round a large fleet for ever, and stops each node for a while.
MOST_FREE = 50


def excuse(state: State, task: TaskRecord) -> bool:
    """Record a fault. False if it repeats one on that node, and no node that could run it is untried."""
    met = task.edit_notes().faulty_nodes
    if len(met) >= MOST_FREE or (task.node_id in met and not _has_untried_node(state, task, set(met))):
        return False
    met.append(task.node_id)
    return True


def _has_untried_node(state: State, task: TaskRecord, tried: set[str]) -> bool:
    wanted = task.requirement
    pools = {pool for pool, _ in state.queue.offers_for(task.project, wanted)}
    nodes = state.nodes_called(wanted.node, task.project.name) if wanted.node else state.nodes.values()
    return any(node.pool in pools and node.id not in tried for node in nodes)
