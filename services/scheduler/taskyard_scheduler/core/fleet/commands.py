"""Listing nodes, cordoning or draining them, and capping or resuming accounts."""

from collections.abc import Callable

from taskyard._support.times import timestamp
from taskyard.errors import invalid, not_found, quoted
from taskyard.v1 import fleet_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.fleet import quotas
from taskyard_scheduler.core.fleet.membership import save_node
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import audit
from taskyard_scheduler.core.shared.paging import page


def node_view(node: Node) -> api.Node:
    view = api.Node()
    view.CopyFrom(node.stored.node)
    view.online = node.connection is not None
    view.fault = node.fault if view.online else ""
    view.running, view.completed = node.busy_slots, node.completed
    view.last_seen_at.CopyFrom(timestamp(node.last_seen))
    return view


def account_view(account: Account) -> api.Account:
    view = api.Account(running=account.running)
    view.MergeFrom(account.stored)
    if not account.parked:
        view.ClearField("parked_until")
    return view


def list_nodes(state: State, request: api.ListNodesRequest, caller: Caller) -> api.ListNodesResponse:
    serving = {id: node for id, node in state.nodes.items() if node.abilities.serves(request.project)}
    nodes, token = page(serving, request, lambda node: node.stored.ByteSize())
    return api.ListNodesResponse(nodes=map(node_view, nodes), next_page_token=token)


def find_node(state: State, name: str, prefer: Callable[[Node], bool]) -> Node:
    """By id or name. Of several with one name, the preferred ones count."""
    known = state.nodes_called(name)
    nodes = list(filter(prefer, known)) or known
    if not nodes:
        raise not_found(f"No node {quoted(name)}: see `taskyard nodes`")
    if len(nodes) > 1:
        raise invalid(f"{len(nodes)} nodes are named {quoted(name)}: give an id from `taskyard nodes`")
    return nodes[0]


def set_node_mode(state: State, request: api.SetNodeModeRequest, caller: Caller) -> api.SetNodeModeResponse:
    node = find_node(state, request.node, prefer=lambda each: not each.stored.gone)
    node.stored.node.mode = request.mode
    if request.mode == api.NODE_MODE_ACTIVE:
        del node.stored.node.parked_executors[:]
    save_node(state, node)
    audit.record(state, caller, "node.mode", node.id, request)
    if node.connection is not None:
        state.outbound(node.connection).message.hand_back = request.mode == api.NODE_MODE_DRAINED
    return api.SetNodeModeResponse(node=node_view(node))


def update_account(
    state: State, request: api.UpdateAccountRequest, caller: Caller
) -> api.UpdateAccountResponse:
    if request.name not in state.accounts and not request.HasField("max_running"):
        raise not_found(f"No account {quoted(request.name)}: see `taskyard status`")
    account = state.account(request.name)
    if request.HasField("max_running"):
        account.stored.max_running = request.max_running
        quotas.save_account(state, account)
    if request.resume:
        quotas.resume_account(state, account)
    audit.record(state, caller, "account.update", account.name, request)
    return api.UpdateAccountResponse(account=account_view(account))
