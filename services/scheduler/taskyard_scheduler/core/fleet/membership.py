"""Which nodes are known, and which pool each is in."""

from taskyard._support.times import timestamp
from taskyard_scheduler.core.model.nodes import Node, Pool
from taskyard_scheduler.core.model.state import NODES, State


def add_node(state: State, node: Node) -> None:
    state.nodes[node.id] = node
    state.nodes_by_name.setdefault(node.name, {})[node.id] = node


def remove_node(state: State, node: Node) -> None:
    del state.nodes[node.id], state.nodes_by_name[node.name][node.id]
    if not state.nodes_by_name[node.name]:
        del state.nodes_by_name[node.name]


def save_node(state: State, node: Node) -> None:
    """Store a change to node.stored, and route by it."""
    remove_node(state, node)
    node.read_offer()
    add_node(state, node)
    node.stored.node.completed = node.completed
    node.stored.node.last_seen_at.CopyFrom(timestamp(node.last_seen))
    state.save(NODES, node.id, node.stored)
    regroup(state, node)


def regroup(state: State, node: Node) -> None:
    state.unranked[node] = None
    wanted = node.abilities if node.takes_work else None
    if node.pool is not None:
        if node.pool.abilities == wanted:
            return
        del node.pool.nodes[node.id]
        if not node.pool.nodes:
            state.queue.remove_pool(state.pools.pop(node.pool.abilities))
        node.pool = node.rank = None
    if wanted is not None:
        if wanted not in state.pools:
            accounts = {executor: state.account(name) for executor, name in wanted.accounts}
            state.pools[wanted] = Pool(wanted, accounts)
            state.queue.add_pool(state.pools[wanted])
        node.pool = state.pools[wanted]
        node.pool.nodes[node.id] = node
