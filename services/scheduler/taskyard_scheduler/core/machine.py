"""The core's entry points: load the state, apply calls to it, and close each batch."""

import importlib
import pkgutil
from collections.abc import Generator, Iterable

from google.protobuf.message import Message

from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import project_service_pb2
from taskyard_common.internal.v1.link_pb2 import Call
from taskyard_common.internal.v1.stored_pb2 import Sequences
from taskyard_scheduler.core import commands, leases, lifecycle, placement, readiness, registry
from taskyard_scheduler.core.changes import Changes
from taskyard_scheduler.core.fleet import Node
from taskyard_scheduler.core.membership import add_node, regroup
from taskyard_scheduler.core.project import Project
from taskyard_scheduler.core.recall import Steps
from taskyard_scheduler.core.record import FINISHED, PENDING, Row, TaskRecord
from taskyard_scheduler.core.state import NODES, PROJECTS, SEQUENCES, TALLIES, State

DEFAULT_PROJECT = "default"

for _module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{_module.name}")


def restore_documents(state: State, documents: Iterable[Row], unmet_dependencies: Iterable[Row]) -> None:
    """The first step of loading. restore_tasks follows any number of times, then finish_restoring."""
    state.load_documents(documents)
    if not state.shelf(SEQUENCES):
        start = int.from_bytes(state.entropy(3))
        state.save(SEQUENCES, "", Sequences(first_task=start + 1, task=start))
    sequences = state.shelf(SEQUENCES)[""]
    state.first_task, state.last_task, state.last_event = (
        sequences.first_task,
        sequences.task,
        sequences.event,
    )
    if DEFAULT_PROJECT not in state.shelf(PROJECTS):
        state.save(
            PROJECTS, DEFAULT_PROJECT, project_service_pb2.Project(name=DEFAULT_PROJECT, workspace="default")
        )
    for name, stored in state.shelf(PROJECTS).items():
        state.projects[name] = Project(stored, state.shelf(TALLIES).get(name))
    for stored_node in state.shelf(NODES).values():
        add_node(state, node := Node(stored_node))
        node.last_seen = seconds(stored_node.node.last_seen_at)
        regroup(state, node)
        if stored_node.gone:
            state.deadlines.set("forget", node.id, leases.forget_at(node))
    for seq, dependency in unmet_dependencies:
        readiness.link(state, seq, dependency)


def restore_tasks(state: State, rows: Iterable[Row]) -> None:
    for row in rows:
        task = state.adopt(row)
        if task.status == PENDING:
            task.project.awaiting_approval += task.held
            readiness.enqueue_if_ready(state, task)
        else:
            _restore_run(state, task)


def _restore_run(state: State, task: TaskRecord) -> None:
    if task.terms.concurrency_key:
        state.queue.take_key(task)
    if task.noted.callback_seconds:
        state.deadlines.set("callback", task.seq, task.wake_at)
    else:
        node = state.nodes[task.node_id]
        lifecycle.occupy(task, node, state.account(node.accounts.get(task.executor, task.executor)))


def finish_restoring(state: State) -> None:
    leases.renew_all(state)
    for restore in registry.RESTORERS:
        restore(state)


def apply(state: State, call: Call) -> Steps[Message | registry.WithTask]:
    if call.type not in registry.COMMANDS:
        raise TaskyardError(Code.UNIMPLEMENTED, f"The scheduler does not know {call.type}: upgrade it")
    request_type, handler = registry.COMMANDS[call.type]
    outcome = handler(state, request_type.FromString(call.request), call.caller)
    response: Message | registry.WithTask = (
        (yield from outcome) if isinstance(outcome, Generator) else outcome
    )
    return response


def settle(state: State) -> None:
    """Deadlines come after a batch's commands, so a result beats an expiry that arrives with it."""
    for kind, key in state.deadlines.due(state.now):
        registry.DEADLINES[kind](state, key)
    _announce(state)
    placement.place(state)
    while _announce(state):
        placement.place(state)


def _announce(state: State) -> bool:
    """Show new events to the listeners. True if they caused more."""
    changes, known = state.changes, len(state.changes.events)
    while rows := changes.events[changes.announced :]:
        changes.announced = len(changes.events)
        for listener in registry.LISTENERS:
            listener(state, rows)
    return len(changes.events) > known


def take_changes(state: State) -> Changes:
    """End the batch. If its changes are not then committed, the state must be thrown away."""
    _announce(state)
    changes = state.changes
    for project in changes.projects:
        state.save(TALLIES, project.name, project.current_tally())
    if changes.events:
        sequences = Sequences(first_task=state.first_task, task=state.last_task, event=state.last_event)
        state.save(SEQUENCES, "", sequences)
    for task in (*changes.tasks.values(), *changes.recalled):
        if task.status in FINISHED:
            state.tasks.pop(task.seq, None)
    state.changes = Changes()
    return changes
