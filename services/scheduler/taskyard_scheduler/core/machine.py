"""The core's entry points: load the state, apply calls to it, and close each batch."""

from collections.abc import Generator, Iterable

from google.protobuf.message import Message

from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import project_service_pb2
from taskyard_common.internal.v1.link_pb2 import Call
from taskyard_common.internal.v1.stored_pb2 import Sequences
from taskyard_scheduler.core.dispatch import leases, placement
from taskyard_scheduler.core.dispatch.feature import FEATURE as DISPATCH
from taskyard_scheduler.core.features import clock
from taskyard_scheduler.core.features.access.feature import FEATURE as ACCESS
from taskyard_scheduler.core.features.best_of.feature import FEATURE as BEST_OF
from taskyard_scheduler.core.features.guidance import FEATURE as GUIDANCE
from taskyard_scheduler.core.features.landing.feature import FEATURE as LANDING
from taskyard_scheduler.core.features.participants.feature import FEATURE as PARTICIPANTS
from taskyard_scheduler.core.features.pipelines.feature import FEATURE as PIPELINES
from taskyard_scheduler.core.features.pull_requests.feature import FEATURE as PULL_REQUESTS
from taskyard_scheduler.core.features.questions import FEATURE as QUESTIONS
from taskyard_scheduler.core.features.review.feature import FEATURE as REVIEW
from taskyard_scheduler.core.features.schedules.feature import FEATURE as SCHEDULES
from taskyard_scheduler.core.features.secrets import FEATURE as SECRETS
from taskyard_scheduler.core.features.stats.feature import FEATURE as STATS
from taskyard_scheduler.core.features.webhooks.feature import FEATURE as WEBHOOKS
from taskyard_scheduler.core.fleet.feature import FEATURE as FLEET
from taskyard_scheduler.core.fleet.membership import add_node, regroup
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import FINISHED, PENDING, Row, TaskRecord
from taskyard_scheduler.core.model.state import NODES, PROJECT_TOTALS, PROJECTS, SEQUENCES, State
from taskyard_scheduler.core.shared import repeats
from taskyard_scheduler.core.shared.feature import WithTask, combine, install
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import lifecycle, readiness, weighing
from taskyard_scheduler.core.tasks.feature import FEATURE as TASKS

DEFAULT_PROJECT = "default"

# Hooks run in this order. Landing and pipelines act on events before statistics and webhooks report them.
FEATURES = (
    TASKS,
    FLEET,
    DISPATCH,
    ACCESS,
    GUIDANCE,
    SECRETS,
    PARTICIPANTS,
    SCHEDULES,
    LANDING,
    PIPELINES,
    BEST_OF,
    PULL_REQUESTS,
    QUESTIONS,
    REVIEW,
    STATS,
    WEBHOOKS,
)

_ALL = combine(FEATURES)
_COMMANDS = {request.DESCRIPTOR.full_name: (request, handler) for request, handler in _ALL.commands.items()}


def restore_documents(state: State, documents: Iterable[Row], unmet_dependencies: Iterable[Row]) -> None:
    """The first step of loading. restore_tasks follows any number of times, then finish_restoring."""
    install(state, _ALL)
    state.load_documents(documents)
    if not state.documents(SEQUENCES):
        start = int.from_bytes(state.entropy(3))
        state.save(SEQUENCES, "", Sequences(first_task=start + 1, task=start))
    sequences = state.documents(SEQUENCES)[""]
    state.first_task, state.last_task, state.last_event = (
        sequences.first_task,
        sequences.task,
        sequences.event,
    )
    if DEFAULT_PROJECT not in state.documents(PROJECTS):
        state.save(
            PROJECTS, DEFAULT_PROJECT, project_service_pb2.Project(name=DEFAULT_PROJECT, workspace="default")
        )
    for name, stored in state.documents(PROJECTS).items():
        state.projects[name] = Project(stored, state.documents(PROJECT_TOTALS).get(name))
    for stored_node in state.documents(NODES).values():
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
    if task.scheduling.concurrency_key:
        state.queue.take_key(task)
    if task.noted.callback_seconds:
        state.deadlines.set("callback", task.seq, task.wake_at)
    else:
        node = state.nodes[task.node_id]
        lifecycle.occupy(task, node, state.account(node.accounts.get(task.executor, task.executor)))


def finish_restoring(state: State) -> None:
    weighing.weigh_all(state)
    leases.renew_all(state)
    for restore in _ALL.on_restore:
        restore(state)
    clock.restore(state)


def apply(state: State, call: Call) -> Reading[Message | WithTask]:
    if call.type not in _COMMANDS:
        raise TaskyardError(Code.UNIMPLEMENTED, f"The scheduler does not know {call.type}: upgrade it")
    is_keyed = bool(call.caller.idempotency_key)
    if is_keyed and (earlier := (yield from repeats.earlier_answer(state, call))) is not None:
        return earlier
    request_type, handler = _COMMANDS[call.type]
    outcome = handler(state, request_type.FromString(call.request), call.caller)
    response: Message | WithTask = (yield from outcome) if isinstance(outcome, Generator) else outcome
    if is_keyed:
        repeats.keep_answer(state, call, response)
    return response


def settle(state: State) -> None:
    """Deadlines come after a batch's commands, so a result beats an expiry that arrives with it."""
    for kind, key in state.deadlines.due(state.now):
        _ALL.deadlines[kind](state, key)
    _notify_listeners(state)
    placement.place(state)
    while _notify_listeners(state):
        placement.place(state)


def _notify_listeners(state: State) -> bool:
    """Show new events to the listeners. True if they caused more."""
    changes, known = state.changes, len(state.changes.events)
    while rows := changes.events[changes.events_seen :]:
        changes.events_seen = len(changes.events)
        for listener in _ALL.on_events:
            listener(state, rows)
    return len(changes.events) > known


def take_changes(state: State) -> Changes:
    """End the batch. If its changes are not then committed, the state must be thrown away."""
    _notify_listeners(state)
    changes = state.changes
    for project in changes.projects:
        state.save(PROJECT_TOTALS, project.name, project.current_totals())
    if changes.events:
        sequences = Sequences(first_task=state.first_task, task=state.last_task, event=state.last_event)
        state.save(SEQUENCES, "", sequences)
    if changes.documents:
        clock.remember(state)
    weighing.weigh_changes(state)
    for task in (*changes.tasks.values(), *changes.loaded):
        if task.status in FINISHED:
            state.tasks.pop(task.seq, None)
    state.changes = Changes()
    return changes
