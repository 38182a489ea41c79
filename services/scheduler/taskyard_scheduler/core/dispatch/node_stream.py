"""The scheduler's side of a node's stream. The gateway has checked each message's form."""

from collections.abc import Iterable, Sequence
from copy import deepcopy

from taskyard._support.limits import PROTOCOL_VERSION
from taskyard._support.times import duration
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import fleet_service_pb2
from taskyard.v1.event_pb2 import Event
from taskyard.v1.node_service_pb2 import (
    AttemptRef,
    AttemptResult,
    ConnectRequest,
    ConnectResponse,
    Heartbeat,
    Register,
)
from taskyard_common.internal.v1.link_pb2 import NodeFrame
from taskyard_common.internal.v1.stored_pb2 import StoredNode
from taskyard_common.offers import MAX_PREFETCH
from taskyard_scheduler.core.dispatch import leases
from taskyard_scheduler.core.fleet.membership import add_node, regroup, save_node
from taskyard_scheduler.core.model.changes import Connection
from taskyard_scheduler.core.model.ids import FULL_LENGTH
from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.record import COMPLETED
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.model.warm_nodes import MOST_PER_NODE
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import reports, retries


def receive(state: State, link: int, frame: NodeFrame) -> Reading[None]:
    connection = Connection(link, frame.connection)
    node = state.connections.get(connection)
    if frame.closed:
        if node is not None:
            telling = TaskyardError.from_refusal(frame.refusal) if frame.HasField("refusal") else None
            leases.disconnect(state, node, telling)
        return
    request = ConnectRequest.FromString(frame.message)
    if node is None and request.HasField("register"):
        node = _register(state, connection, frame, request.register)
    if node is None:
        return  # The stream has been told to end.

    node.last_seen = state.now
    for update in request.updates:
        if task := node.running.get(update.attempt_token):
            reports.apply_update(state, task, update)
        elif update.attempt_token in node.parting and len(update.task_id) == FULL_LENGTH:
            yield from reads.load_prefixes(state, [update.task_id])
            if task := reads.match(state, update.task_id, None):
                reports.keep_parting_checkpoint(state, task, update)
    if request.results:
        yield from _take_results(state, node, request.results, state.outbound(connection).message)
    if request.HasField("heartbeat"):
        _heartbeat(state, node, request.heartbeat, state.outbound(connection).message)
    node.credit += request.claim
    if request.HasField("prefetch"):
        node.prefetch = min(request.prefetch.count, MAX_PREFETCH)
        node.quick_executors = frozenset(node.accounts.keys() & request.prefetch.executors)
    state.unranked[node] = None
    if request.HasField("fault"):
        node.fault = request.fault
        regroup(state, node)
    if request.leaving:
        node.leaving = True
        regroup(state, node)


def _register(state: State, connection: Connection, frame: NodeFrame, register: Register) -> Node | None:
    offer, projects = register.offer, sorted(frame.caller.projects)
    node = state.nodes.get(offer.id)
    if node is None:
        known = fleet_service_pb2.Node(id=offer.id, mode=fleet_service_pb2.NODE_MODE_ACTIVE)
        add_node(state, node := Node(StoredNode(node=known)))
    elif node.stored.projects != projects and not node.stored.gone and not _includes(projects, node):
        # One that is not connected may be this very node, back with a new token.
        code, remedy = (
            (Code.UNAVAILABLE, "it is free when its lease ends")
            if node.connection is None
            else (Code.ALREADY_EXISTS, "give this node its own state folder")
        )
        text = f"Node id {offer.id} is in use for other projects: {remedy}"
        state.outbound(connection).closing = TaskyardError(code, text)
        return None
    text = f"Another process has registered as node {offer.id}: give each node its own state folder"
    leases.disconnect(state, node, TaskyardError(Code.ABORTED, text))

    state.connections[connection] = node
    node.connection, node.leaving, node.assignments_sent, node.last_seen = connection, False, 0, state.now
    node.fault, node.repositories, stored = "", [], node.stored
    stored.node.offer.CopyFrom(offer)
    stored.projects[:], stored.workspace = projects, frame.caller.workspace
    stored.lease_seconds, stored.gone = frame.lease_seconds, False
    if not register.reconnected:
        del stored.node.parked_executors[:]  # A restart is how a new key arrives.
    save_node(state, node)

    reply = state.outbound(connection).message
    reply.registered.protocol_version = PROTOCOL_VERSION
    beat = leases.lease_seconds(state, node) / leases.BEATS_PER_LEASE
    reply.registered.heartbeat_interval.CopyFrom(duration(beat))
    held = _grant_lease(state, node, register.held, reply)
    for token, task in list(node.running.items()):
        task.assignment_number = 0
        if token in held:
            for index, amendment in enumerate(task.noted.task.amendments):
                files = task.noted.amended_attachments
                reply.amends.add(attempt_token=token, index=index, text=amendment.text, attachments=files)
            for question in task.noted.task.answered[-1:]:  # It waits for one at most.
                reply.answers.add(attempt_token=token, question=question)
        elif register.reconnected:
            retries.requeue(state, task, Event(message="The assignment never reached its node"))
        else:
            leases.lose(state, task, f"Node {node.name or node.id} restarted")
    return node


def _includes(projects: list[str], node: Node) -> bool:
    """Whether a token for these projects reaches all that the node has served."""
    return not projects or (bool(node.stored.projects) and set(node.stored.projects) <= set(projects))


def _heartbeat(state: State, node: Node, heartbeat: Heartbeat, reply: ConnectResponse) -> None:
    node.completed = max(node.completed, min(heartbeat.completed, 2**31))
    state.warm_nodes.replace(node.id, ((each.project, each.repo) for each in heartbeat.warm[:MOST_PER_NODE]))
    if heartbeat.HasField("local"):  # Copies, which do not keep the whole message in memory.
        node.repositories = list(map(deepcopy, heartbeat.local.repositories))
    held = _grant_lease(state, node, heartbeat.held, reply)
    reply.lease.heartbeat_number = heartbeat.number
    for token, task in list(node.running.items()):
        if token not in held and task.assignment_number <= heartbeat.assignments_received:
            leases.lose(state, task, f"Node {node.name or node.id} no longer has the attempt")


def _grant_lease(state: State, node: Node, refs: Iterable[AttemptRef], reply: ConnectResponse) -> set[str]:
    """Renew the lease, and cancel the attempts that are no longer the node's. Gives the tokens it holds."""
    leases.renew(state, node)
    reply.lease.duration.CopyFrom(duration(leases.lease_seconds(state, node)))
    reply.hand_back = node.stored.node.mode == fleet_service_pb2.NODE_MODE_DRAINED
    held = {ref.attempt_token for ref in refs}
    node.parting = {token: reason for token, reason in node.parting.items() if token in held}
    reply.cancels.extend(sorted(held - node.running.keys() - node.parting.keys()))
    for token, reason in node.parting.items():
        reply.stops.add(attempt_token=token, reason=reason)
    for token, task in node.running.items():
        if task.notes is not None and task.notes.HasField("ending"):
            reply.stops.add(attempt_token=token, reason=task.notes.ending.message)
    return held


def _take_results(
    state: State, node: Node, results: Sequence[AttemptResult], reply: ConnectResponse
) -> Reading[None]:
    accepted, repeats = [], []
    for report in results:
        token = report.attempt_token
        task = node.running.get(token)
        if task is None:
            repeats.append(report)
            continue
        if repos := task.scheduling.requirement.repos:  # The next task may come before the next heartbeat.
            state.warm_nodes.add(node.id, (task.project.name, repos[0]))
        reports.apply_result(state, task, report)
        node.completed += task.status == COMPLETED
        accepted.append(token)
    reply.accepted.extend(accepted)

    # Reading the store after a change is safe here, since nothing below can refuse the frame.
    yield from reads.load_prefixes(
        state, (each.task_id for each in repeats if len(each.task_id) == FULL_LENGTH)
    )
    for report in repeats:
        task = reads.match(state, report.task_id, None) if len(report.task_id) == FULL_LENGTH else None
        if node.parting.pop(report.attempt_token, None) and task is not None:
            reports.apply_parting_result(state, task, report)
        stored = task is not None and reports.was_accepted(task, report.attempt_token)
        (reply.accepted if stored else reply.refused).append(report.attempt_token)
