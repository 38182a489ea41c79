"""How long a node's attempts stay its own while it is out of touch."""

from taskyard.errors import TaskyardError, failed_precondition, unavailable
from taskyard.v1.fleet_service_pb2 import NODE_MODE_ACTIVE, RemoveNodeRequest, RemoveNodeResponse
from taskyard.v1.task_pb2 import FAILURE_CODE_NODE_LOST, Failure
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.fleet.commands import find_node, node_view
from taskyard_scheduler.core.fleet.membership import remove_node, save_node
from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import NODES, State
from taskyard_scheduler.core.shared import audit
from taskyard_scheduler.core.tasks import retries

BEATS_PER_LEASE = 4
# When the silence is not the node's fault, it gets time to find another gateway or leader.
GRACE_FACTOR = 2.5
FORGET_SECONDS = 3600
FORGET_CORDONED_SECONDS = 7 * 86_400


def lease_seconds(state: State, node: Node) -> float:
    return node.stored.lease_seconds or state.policy.lease_seconds


def renew(state: State, node: Node, factor: float = 1.0) -> None:
    node.lease_until = state.now + factor * lease_seconds(state, node)
    state.deadlines.set("lease", node.id, node.lease_until)


def renew_all(state: State) -> None:
    """After a takeover, a time without gateways, or a suspension of the scheduler itself."""
    state.reachable_since = state.now
    for node in state.nodes.values():
        if not node.stored.gone:
            renew(state, node, GRACE_FACTOR)


def link_opened(state: State, link: int) -> None:
    if not state.links:
        renew_all(state)
    state.links.add(link)


def link_closed(state: State, link: int) -> None:
    state.links.discard(link)
    for node in [node for connection, node in state.connections.items() if connection.link == link]:
        disconnect(state, node)
        if not node.stored.gone:
            renew(state, node, GRACE_FACTOR)


def disconnect(state: State, node: Node, telling: TaskyardError | None = None) -> None:
    if node.connection is None:
        return
    if telling is not None:
        state.outbound(node.connection).closing = telling
    del state.connections[node.connection]
    node.connection = None
    node.credit = node.prefetch = 0
    state.unranked[node] = None
    if node.leaving and not node.running:
        mark_gone(state, node)


def lose(state: State, task: TaskRecord, why: str) -> None:
    retries.attempt_failed(state, task, Failure(code=FAILURE_CODE_NODE_LOST, message=why))


def expire(state: State, node_id: str) -> None:
    node = state.nodes.get(node_id)
    if node is None or node.stored.gone:
        return
    if not state.links:
        renew(state, node, GRACE_FACTOR)
    elif node.lease_until > state.now:
        state.deadlines.set("lease", node_id, node.lease_until)
    else:
        disconnect(state, node, unavailable("The node's lease ran out: connect again"))
        for task in list(node.running.values()):
            lose(state, task, f"Node {node.name or node.id} stopped answering")
        mark_gone(state, node)


def mark_gone(state: State, node: Node) -> None:
    node.stored.gone = True
    save_node(state, node)
    state.deadlines.set("forget", node.id, forget_at(node))


def forget_at(node: Node) -> float:
    active = node.stored.node.mode == NODE_MODE_ACTIVE
    return node.last_seen + (FORGET_SECONDS if active else FORGET_CORDONED_SECONDS)


def forget(state: State, node_id: str) -> None:
    node = state.nodes.get(node_id)
    if node is None or not node.stored.gone:
        return
    if forget_at(node) > state.now:
        state.deadlines.set("forget", node_id, forget_at(node))
    else:
        _drop(state, node)


def _drop(state: State, node: Node) -> None:
    remove_node(state, node)
    state.warm_nodes.replace(node.id)
    state.delete(NODES, node.id)


def remove(state: State, request: RemoveNodeRequest, caller: Caller) -> RemoveNodeResponse:
    node = find_node(state, request.node, prefer=lambda each: each.connection is None)
    name = node.name or node.id
    if node.connection is not None:
        raise failed_precondition(f"Node {name} is online, and would come back: drain and stop it first")
    response = RemoveNodeResponse(node=node_view(node))
    for task in list(node.running.values()):
        lose(state, task, f"Node {name} was removed")
    mark_gone(state, node)
    _drop(state, node)
    audit.record(state, caller, "node.remove", node.id, node.name)
    return response
