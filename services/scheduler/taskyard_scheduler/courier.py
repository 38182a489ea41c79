"""Turns the core's mail into messages for nodes, adding the specs and results that memory does not hold."""

from collections import OrderedDict
from collections.abc import Sequence
from copy import copy

from taskyard.internal.v1.webhooks_pb2 import StoredParticipant
from taskyard.limits import KIB, MIB
from taskyard.v1.event_pb2 import EVENT_TYPE_COMPLETED
from taskyard.v1.node_service_pb2 import Assignment, ConnectResponse
from taskyard.v1.task_pb2 import Result, TaskSpec
from taskyard.v1.webhook_service_pb2 import DeliveryOrder, WebhookTarget
from taskyard_scheduler.core import ids
from taskyard_scheduler.core.changes import Changes, Mail
from taskyard_scheduler.core.participants import PARTICIPANTS, key_of
from taskyard_scheduler.core.recall import Recall
from taskyard_scheduler.core.record import TaskRecord
from taskyard_scheduler.links import Link
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.loading import answer, load_specs
from taskyard_scheduler.store.tasks import read_dependencies, read_rows, task_from

_CACHE_BYTES = 32 * MIB
_ENTRY_BYTES = 150
_MESSAGE_BYTES = MIB
_EVENT_RESULT_BYTES = 64 * KIB
_ORDERS_IN_MESSAGE = 16


class Courier:
    def __init__(self, store: Store) -> None:
        self._store = store
        # New specs wait here for their first assignment, so that it costs no read.
        self._specs: OrderedDict[int, bytes] = OrderedDict()
        self._cached_bytes = 0

    async def deliver(self, changes: Changes, links: dict[int, Link]) -> None:
        cache = self._specs
        for rows in (changes.specs, changes.edited_specs):
            for seq, _, _, spec in rows:
                if rows is changes.edited_specs:
                    self._take(seq)
                cache[seq] = spec
                self._cached_bytes += len(spec) + _ENTRY_BYTES
        absent = [
            task.seq for mail in changes.mail.values() for task in mail.assigned if task.seq not in cache
        ]
        loaded = await load_specs(self._store, absent) if absent else {}
        for (number, connection), mail in changes.mail.items():
            if link := links.get(number):
                await self._send(link, connection, mail, loaded)
        while self._cached_bytes > _CACHE_BYTES:
            self._take(next(iter(cache)))

    def _take(self, seq: int) -> bytes | None:
        spec = self._specs.pop(seq, None)
        if spec is not None:
            self._cached_bytes -= len(spec) + _ENTRY_BYTES
        return spec

    async def _send(self, link: Link, connection: int, mail: Mail, loaded: dict[int, bytes]) -> None:
        message, size = mail.message, 0
        orders = _take_orders(message) if message.deliveries else ()
        targets: dict[str, WebhookTarget | None] = {}
        for task in mail.assigned:
            spec = self._take(task.seq) or loaded[task.seq]
            # Notes can bring a megabyte or two more, so such a task starts a message of its own.
            if size and (size + len(spec) > _MESSAGE_BYTES or task.notes is not None):
                link.to_node(connection, message)
                message, size = ConnectResponse(), 0
            assignment = message.assignments.add(
                task_id=task.id,
                attempt_token=task.token,
                project=task.project.name,
                run=task.runs,
                attempts=task.attempts,
                executor=task.executor,
            )
            assignment.spec.MergeFromString(spec)
            size += len(spec) + _ENTRY_BYTES
            if task.terms.guarded or task.project.guard_all:
                assignment.guard = not task.noted.task.decision.approved
            if task.terms.typed:
                size += await self._add_target(assignment, targets)
            if task.notes is not None:
                await self._add_history(assignment, task)
                size = assignment.ByteSize()
        link.to_node(connection, message)
        for start in range(0, len(orders), _ORDERS_IN_MESSAGE):
            link.to_node(connection, await self._described(orders[start : start + _ORDERS_IN_MESSAGE]))
        if mail.closing is not None:
            link.close_node(connection, mail.closing)

    async def _add_target(self, assignment: Assignment, known: dict[str, WebhookTarget | None]) -> int:
        """A participant's URL and secret join its task only here, so no stored task holds them."""
        key = key_of(assignment.project, assignment.spec.participant_id)
        if key not in known:
            found = await answer(self._store, Recall(documents=[(PARTICIPANTS.name, key)]))
            stored = StoredParticipant.FromString(found.documents.get((PARTICIPANTS.name, key), b""))
            serves = stored.HasField("target") and stored.participant.settings.is_active
            known[key] = stored.target if serves else None
        if (target := known[key]) is None:
            return 0
        assignment.webhook.CopyFrom(target)
        return target.ByteSize()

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

    async def _add_history(self, assignment: Assignment, task: TaskRecord) -> None:
        past = task.noted.task
        assignment.amendments.extend(each.text for each in past.amendments)
        if past.HasField("usage"):
            assignment.earlier_usage.CopyFrom(past.usage)
        if past.HasField("checkpoint"):
            assignment.checkpoint.CopyFrom(past.checkpoint)
        if task.noted.has_dependencies:
            page, assignment.dependencies_page_token = await read_dependencies(self._store, task.seq, 0)
            assignment.dependencies.extend(page)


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
    short.evidence.notes.append("The result is too large for an event: get the task")
    return short
