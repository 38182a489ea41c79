"""Turns a batch's output into messages for nodes, adding the specs and results that memory does not hold."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

from taskyard._support.limits import KIB, MIB
from taskyard.redaction import start_of
from taskyard.v1.event_pb2 import EVENT_TYPE_COMPLETED
from taskyard.v1.node_service_pb2 import Assignment, ConnectResponse
from taskyard.v1.task_pb2 import Result, Task, TaskSpec
from taskyard.v1.webhook_service_pb2 import DeliveryOrder, WebhookTarget
from taskyard_common.internal.v1.webhooks_pb2 import StoredParticipant
from taskyard_scheduler.core.features.participants.rules import PARTICIPANTS, key_of
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.changes import Changes, Outbound
from taskyard_scheduler.core.model.keyring import Keyring
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import sealing
from taskyard_scheduler.core.shared.reads import StoreRead
from taskyard_scheduler.core.tasks.briefs import BRIEF_CHARACTERS
from taskyard_scheduler.core.tasks.budgets import dollars_left
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.loading import answer, load_specs
from taskyard_scheduler.store.tasks import read_dependencies, read_rows, task_from

_CACHE_BYTES = 32 * MIB
_ENTRY_BYTES = 150
_MESSAGE_BYTES = MIB
_EVENT_RESULT_BYTES = 64 * KIB
_ORDERS_IN_MESSAGE = 16


class _Lookup(NamedTuple):
    """What an assignment still needs from the store."""

    assignment: Assignment
    seq: int
    spec: bool
    dependencies: bool
    target: bool


class NodeMessage(NamedTuple):
    """What one batch sends to one node. It is a snapshot, which later changes to its tasks do not affect."""

    link: Link
    connection: int
    outbound: Outbound
    lookups: list[_Lookup]
    size: int


class NodeSender:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store, self._keyring = store, keyring
        # New specs wait here for their first assignment, so that it costs no read.
        self._specs: OrderedDict[int, bytes] = OrderedDict()
        self._cached_bytes = 0

    def prepare(self, state: State, changes: Changes, links: dict[int, Link]) -> list[NodeMessage]:
        """Before the commit: copy from memory what each message needs."""
        for seq, _, _, spec in changes.specs:
            self._specs[seq] = spec
            self._cached_bytes += len(spec) + _ENTRY_BYTES
        for row in changes.edited_specs:
            self._pop_spec(row[0])
        messages = [
            self._prepare_message(state, links[number], connection, outbound)
            for (number, connection), outbound in changes.outbound.items()
            if number in links
        ]
        while self._cached_bytes > _CACHE_BYTES:
            self._pop_spec(next(iter(self._specs)))
        return messages

    async def send(self, messages: Sequence[NodeMessage]) -> None:
        """After their batch's commit and before the next, so that the store is as that batch left it."""
        if lookups := [lookup for each in messages for lookup in each.lookups]:
            await self._look_up(lookups)
        for link, connection, outbound, lookups, size in messages:
            message = outbound.message
            orders = _take_orders(message) if message.deliveries else ()
            for part in _split(message) if lookups or size > _MESSAGE_BYTES else (message,):
                link.to_node(connection, part)
            for start in range(0, len(orders), _ORDERS_IN_MESSAGE):
                link.to_node(connection, await self._with_tasks(orders[start : start + _ORDERS_IN_MESSAGE]))
            if outbound.closing is not None:
                link.close_node(connection, outbound.closing)

    def _pop_spec(self, seq: int) -> bytes:
        if spec := self._specs.pop(seq, b""):
            self._cached_bytes -= len(spec) + _ENTRY_BYTES
        return spec

    def _prepare_message(self, state: State, link: Link, connection: int, outbound: Outbound) -> NodeMessage:
        lookups, size, add = [], 0, outbound.message.assignments.add
        for task in outbound.assigned:
            spec = self._pop_spec(task.seq)
            assignment = add(
                task_id=task.id,
                attempt_token=task.token,
                project=task.project.name,
                run=task.runs,
                attempts=task.attempts,
                executor=task.executor,
            )
            assignment.spec.MergeFromString(spec)
            size += len(spec) + _ENTRY_BYTES
            if task.scheduling.automatic or task.project.guard_all:
                assignment.guard = not task.noted.task.decision.approved
            if task.project.guidance:
                assignment.guidance.version = task.project.guidance
            if task.notes is not None:
                _add_history(assignment, task.notes.task)
            if task.notes is not None or task.project.has_budget or task.scheduling.fields.HasField("budget"):
                assignment.dollars_left = dollars_left(state, task)
            if not spec or task.notes is not None or task.scheduling.for_participant:
                lookups.append(
                    _Lookup(
                        assignment,
                        task.seq,
                        not spec,
                        task.noted.has_dependencies,
                        task.scheduling.for_participant,
                    )
                )
        return NodeMessage(link, connection, outbound, lookups, size)

    async def _look_up(self, lookups: Sequence[_Lookup]) -> None:
        specs = await load_specs(self._store, {lookup.seq for lookup in lookups if lookup.spec})
        pages = await read_dependencies(
            self._store, [lookup.seq for lookup in lookups if lookup.dependencies]
        )
        targets: dict[str, WebhookTarget | None] = {}
        for lookup in lookups:
            assignment = lookup.assignment
            if lookup.spec:
                assignment.spec.MergeFromString(specs[lookup.seq])
            if lookup.target:
                await self._add_target(assignment, targets)
            if lookup.dependencies:
                page = pages[lookup.seq]
                assignment.dependencies.extend(page.dependencies)
                assignment.dependencies_page_token = page.next_page_token

    async def _add_target(self, assignment: Assignment, known: dict[str, WebhookTarget | None]) -> None:
        """A participant's URL and secret join its task only here, so no stored task holds them."""
        key = key_of(assignment.project, assignment.spec.participant_id)
        if key not in known:
            found = await answer(self._store, StoreRead(documents=[(PARTICIPANTS.name, key)]))
            stored = StoredParticipant.FromString(found.documents.get((PARTICIPANTS.name, key), b""))
            serves = sealing.has_target(stored) and stored.participant.settings.is_active
            # One that is locked goes empty, or the node would post to its own URL instead.
            known[key] = (sealing.open_target(self._keyring, stored) or WebhookTarget()) if serves else None
        if (target := known[key]) is not None:
            assignment.webhook.CopyFrom(target)

    async def _with_tasks(self, orders: Sequence[DeliveryOrder]) -> ConnectResponse:
        """Add each event's task to its webhook order, unless that task has since been deleted."""
        seqs = [seq for order in orders for seq in ids.candidates(order.task.id)]
        tasks = {row.id: task_from(row) for row in await read_rows(self._store, seqs, brief=True)}
        for order in orders:
            if task := tasks.get(order.task.id):
                order.task.spec.CopyFrom(_event_spec(task.spec))
                if order.event.type == EVENT_TYPE_COMPLETED:
                    order.task.result.CopyFrom(_bounded(task.result))
        return ConnectResponse(deliveries=orders)


def _add_history(assignment: Assignment, past: Task) -> None:
    assignment.amendments.extend(each.text for each in past.amendments)
    assignment.answered.extend(past.answered)
    if past.HasField("usage"):
        assignment.earlier_usage.CopyFrom(past.usage)
    if past.HasField("checkpoint"):
        assignment.checkpoint.CopyFrom(past.checkpoint)


def _split(message: ConnectResponse) -> Iterator[ConnectResponse]:
    """The same content, in messages that are small enough for gRPC."""
    assignments, size = message.assignments[:], 0
    del message.assignments[:]
    for assignment in assignments:
        more = assignment.ByteSize()
        if size and size + more > _MESSAGE_BYTES:
            yield message
            message, size = ConnectResponse(), 0
        message.assignments.append(assignment)
        size += more
    yield message


def _take_orders(message: ConnectResponse) -> list[DeliveryOrder]:
    orders = [copy(order) for order in message.deliveries]
    message.ClearField("deliveries")
    return orders


def _event_spec(spec: TaskSpec) -> TaskSpec:
    return TaskSpec(
        name=spec.name,
        prompt=start_of(spec.prompt, BRIEF_CHARACTERS),
        approval=spec.approval,
        labels=spec.labels,
        max_attempts=spec.max_attempts,
        participant_id=spec.participant_id,
        task_type=spec.task_type,
        reference_type=spec.reference_type,
        reference_id=spec.reference_id,
    )


def _bounded(result: Result) -> Result:
    if result.ByteSize() <= _EVENT_RESULT_BYTES:
        return result
    short = Result(summary=result.summary[:KIB], commit_sha=result.commit_sha[:KIB])
    if result.HasField("receipt"):
        short.receipt.verdict = result.receipt.verdict
    short.evidence.notes.append("The result is too large for an event: get the task")
    return short
