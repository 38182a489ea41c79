"""Turns the core's mail into messages for nodes, adding the specs and results that memory does not hold."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

from taskyard._support.limits import KIB, MIB
from taskyard.v1.event_pb2 import EVENT_TYPE_COMPLETED
from taskyard.v1.node_service_pb2 import Assignment, ConnectResponse
from taskyard.v1.task_pb2 import Result, Task, TaskSpec
from taskyard.v1.webhook_service_pb2 import DeliveryOrder, WebhookTarget
from taskyard_common.internal.v1.webhooks_pb2 import StoredParticipant
from taskyard_scheduler.core.features.participants.rules import PARTICIPANTS, key_of
from taskyard_scheduler.core.model import ids
from taskyard_scheduler.core.model.changes import Changes, Outbound
from taskyard_scheduler.core.shared.reads import StoreRead
from taskyard_scheduler.links import Link
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.loading import answer, load_specs
from taskyard_scheduler.store.tasks import read_dependencies, read_rows, task_from

_CACHE_BYTES = 32 * MIB
_ENTRY_BYTES = 150
_MESSAGE_BYTES = MIB
_EVENT_RESULT_BYTES = 64 * KIB
_ORDERS_IN_MESSAGE = 16


class _Gap(NamedTuple):
    """What an assignment still needs from the store."""

    assignment: Assignment
    seq: int
    spec: bool
    dependencies: bool
    target: bool


class Parcel(NamedTuple):
    """A node's mail with all that memory adds, so that later changes to its tasks leave it as it is."""

    link: Link
    connection: int
    outbound: Outbound
    gaps: list[_Gap]
    size: int


class Courier:
    def __init__(self, store: Store) -> None:
        self._store = store
        # New specs wait here for their first assignment, so that it costs no read.
        self._specs: OrderedDict[int, bytes] = OrderedDict()
        self._cached_bytes = 0

    def pack(self, changes: Changes, links: dict[int, Link]) -> list[Parcel]:
        for seq, _, _, spec in changes.specs:
            self._specs[seq] = spec
            self._cached_bytes += len(spec) + _ENTRY_BYTES
        for row in changes.edited_specs:
            self._take(row[0])
        parcels = [
            self._parcel(links[number], connection, outbound)
            for (number, connection), outbound in changes.outbound.items()
            if number in links
        ]
        while self._cached_bytes > _CACHE_BYTES:
            self._take(next(iter(self._specs)))
        return parcels

    async def deliver(self, parcels: Sequence[Parcel]) -> None:
        """Once their batch is committed, and before the next is."""
        if gaps := [gap for parcel in parcels for gap in parcel.gaps]:
            await self._fill(gaps)
        for link, connection, outbound, gaps, size in parcels:
            message = outbound.message
            orders = _take_orders(message) if message.deliveries else ()
            for part in _parts(message) if gaps or size > _MESSAGE_BYTES else (message,):
                link.to_node(connection, part)
            for start in range(0, len(orders), _ORDERS_IN_MESSAGE):
                link.to_node(connection, await self._described(orders[start : start + _ORDERS_IN_MESSAGE]))
            if outbound.closing is not None:
                link.close_node(connection, outbound.closing)

    def _take(self, seq: int) -> bytes:
        if spec := self._specs.pop(seq, b""):
            self._cached_bytes -= len(spec) + _ENTRY_BYTES
        return spec

    def _parcel(self, link: Link, connection: int, outbound: Outbound) -> Parcel:
        gaps, size, add = [], 0, outbound.message.assignments.add
        for task in outbound.assigned:
            spec = self._take(task.seq)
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
            if task.notes is not None:
                _add_history(assignment, task.notes.task)
            if not spec or task.notes is not None or task.scheduling.for_participant:
                gaps.append(
                    _Gap(
                        assignment,
                        task.seq,
                        not spec,
                        task.noted.has_dependencies,
                        task.scheduling.for_participant,
                    )
                )
        return Parcel(link, connection, outbound, gaps, size)

    async def _fill(self, gaps: Sequence[_Gap]) -> None:
        specs = await load_specs(self._store, {gap.seq for gap in gaps if gap.spec})
        pages = await read_dependencies(self._store, [gap.seq for gap in gaps if gap.dependencies])
        targets: dict[str, WebhookTarget | None] = {}
        for gap in gaps:
            assignment = gap.assignment
            if gap.spec:
                assignment.spec.MergeFromString(specs[gap.seq])
            if gap.target:
                await self._add_target(assignment, targets)
            if gap.dependencies:
                page = pages[gap.seq]
                assignment.dependencies.extend(page.dependencies)
                assignment.dependencies_page_token = page.next_page_token

    async def _add_target(self, assignment: Assignment, known: dict[str, WebhookTarget | None]) -> None:
        """A participant's URL and secret join its task only here, so no stored task holds them."""
        key = key_of(assignment.project, assignment.spec.participant_id)
        if key not in known:
            found = await answer(self._store, StoreRead(documents=[(PARTICIPANTS.name, key)]))
            stored = StoredParticipant.FromString(found.documents.get((PARTICIPANTS.name, key), b""))
            serves = stored.HasField("target") and stored.participant.settings.is_active
            known[key] = stored.target if serves else None
        if (target := known[key]) is not None:
            assignment.webhook.CopyFrom(target)

    async def _described(self, orders: Sequence[DeliveryOrder]) -> ConnectResponse:
        """Add what each event's task was about, unless that task has since been deleted."""
        seqs = [seq for order in orders for seq in ids.candidates(order.task.id)]
        tasks = {row.id: task_from(row) for row in await read_rows(self._store, seqs, brief=True)}
        for order in orders:
            if task := tasks.get(order.task.id):
                order.task.spec.CopyFrom(_about(task.spec))
                if order.event.type == EVENT_TYPE_COMPLETED:
                    order.task.result.CopyFrom(_bounded(task.result))
        return ConnectResponse(deliveries=orders)


def _add_history(assignment: Assignment, past: Task) -> None:
    assignment.amendments.extend(each.text for each in past.amendments)
    if past.HasField("usage"):
        assignment.earlier_usage.CopyFrom(past.usage)
    if past.HasField("checkpoint"):
        assignment.checkpoint.CopyFrom(past.checkpoint)


def _parts(message: ConnectResponse) -> Iterator[ConnectResponse]:
    """The same mail in messages that gRPC takes."""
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


def _about(spec: TaskSpec) -> TaskSpec:
    return TaskSpec(
        name=spec.name,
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
