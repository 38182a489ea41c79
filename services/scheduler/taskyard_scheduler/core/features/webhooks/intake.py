"""Turning events into deliveries. A chat gets one delivery for a flood of like events."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from taskyard._support.limits import MAX_NOTE_BYTES
from taskyard._support.times import seconds, timestamp
from taskyard.redaction import start_of
from taskyard.v1.event_pb2 import EVENT_TYPE_ASKED, Event, EventType
from taskyard.v1.task_pb2 import PULL_REQUEST_STATE_OPEN, TaskSpec
from taskyard.v1.webhook_service_pb2 import Delivery
from taskyard.webhooks import BUDGET_SPENT, COMPLETED, EVENT_NAMES, FAILED, NEEDS_APPROVAL, PULL_REQUEST_STUCK
from taskyard_common.internal.v1.webhooks_pb2 import StoredDelivery
from taskyard_scheduler.core.features.webhooks import outboxes
from taskyard_scheduler.core.features.webhooks.notices import Notice, is_step, notices_of
from taskyard_scheduler.core.features.webhooks.outboxes import WEBHOOKS, Outbox, Outboxes
from taskyard_scheduler.core.model.changes import EVENT_PROJECT, EVENT_TASK, EVENT_TYPE, EventRow
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.tasks import backlog


class Patience(NamedTuple):
    """A chat's message leaves once no like event has come for `quiet` seconds, or after `longest`."""

    quiet: float
    longest: float


# Nothing waits for these to be read, and they come in floods.
_ENDINGS = (COMPLETED, FAILED)
_FOR_ENDINGS = Patience(10, 600)
_FOR_REQUESTS = Patience(2, 30)


def count_deliveries(state: State, project: Project, event: EventType.ValueType) -> int:
    return _takers(state, project, EVENT_NAMES[event])


def check_batch(state: State, project: Project, specs: Sequence[TaskSpec]) -> None:
    if each := _takers(state, project, NEEDS_APPROVAL):
        backlog.require_few_deliveries(sum(map(attrgetter("approval"), specs)), each)


def _takers(state: State, project: Project, name: str) -> int:
    own = state.extension(Outboxes).by_project.get(project.name, {})
    return sum(name in outbox.stored.webhook.events for outbox in own.values())


def enqueue_events(state: State, rows: list[EventRow]) -> None:
    if not state.documents(WEBHOOKS):
        return
    by_project, fed = state.extension(Outboxes).by_project, {}
    for row in _with_each_question_once(rows):
        if not (receivers := by_project.get(row[EVENT_PROJECT])):
            continue
        task = state.changes.tasks[row[EVENT_TASK]]
        notices = [Notice(EVENT_NAMES[row[EVENT_TYPE]], ""), *notices_of(state, task, row[EVENT_TYPE])]
        for outbox in receivers.values():
            webhook = outbox.stored.webhook
            add = _gather if webhook.format else outboxes.enqueue
            wanted = [each for each in notices if each.name in webhook.events]
            for notice in _for_people(task, wanted, webhook.events) if webhook.format else wanted:
                add(state, outbox, _delivery_of(task, row, notice))
                fed[outbox.stored.id] = outbox
    for outbox in fed.values():
        outboxes.send_due(state, outbox)


def _with_each_question_once(rows: list[EventRow]) -> list[EventRow]:
    """A step's question is an event of the step, and then of the task that people know. That one is kept."""
    asked = [row for row in rows if row[EVENT_TYPE] == EVENT_TYPE_ASKED]
    if len(asked) < 2:
        return rows
    questions = (Event.FromString(row[-1] or b"").question for row in asked)
    last = {(each.task_id, each.id): row for each, row in zip(questions, asked, strict=True)}
    kept = set(last.values())
    return [row for row in rows if row[EVENT_TYPE] != EVENT_TYPE_ASKED or row in kept]


def _for_people(task: TaskRecord, notices: list[Notice], taken: Sequence[str]) -> list[Notice]:
    """Leaves out an ending that the task's pipeline or bridge will tell, or that a notice tells better."""
    is_round = task.noted.HasField("uncapped_budget")  # Only a bridge's follow-up has it.
    if (
        is_round
        and task.noted.task.pull_request.state == PULL_REQUEST_STATE_OPEN
        and PULL_REQUEST_STUCK in taken
    ):
        notices = [each for each in notices if each.name != FAILED]
    told = is_step(task) or any(each == (BUDGET_SPENT, task.noted.task.failure.message) for each in notices)
    return [each for each in notices if not (told and each.name in _ENDINGS)]


def _delivery_of(task: TaskRecord, row: EventRow, notice: Notice) -> StoredDelivery:
    sequence, _, project, type, status, time, run, node_id, detail = row
    event = Event.FromString(detail or b"")
    event.sequence, event.task_id, event.project, event.type = sequence, task.id, project, type
    event.status, event.run, event.node_id = status, run, node_id
    event.time.CopyFrom(timestamp(time))
    event.message = start_of(notice.message or event.message, MAX_NOTE_BYTES)
    event_id = f"{task.id}.{sequence}" + ("" if notice.name == EVENT_NAMES[type] else f".{notice.name}")
    delivery = Delivery(event_id=event_id, event=notice.name, task_id=task.id)
    return StoredDelivery(delivery=delivery, event=event, attempts=task.attempts)


def _gather(state: State, outbox: Outbox, new: StoredDelivery) -> None:
    name = new.delivery.event
    patience = _FOR_ENDINGS if name in _ENDINGS else _FOR_REQUESTS
    if (first := outbox.gathering.get(name)) is None:
        new.delivery.count = 1
        new.delivery.next_try_at.CopyFrom(timestamp(state.now + patience.quiet))
        outboxes.enqueue(state, outbox, new)
        if new.delivery.number in outbox.open:
            outbox.gathering[name] = new
        return
    first.delivery.count += 1
    due = min(state.now + patience.quiet, seconds(first.delivery.created_at) + patience.longest)
    # Whole seconds, so that a flood adds few entries to the outbox's heap.
    if due >= seconds(first.delivery.next_try_at) + 1:
        first.delivery.next_try_at.CopyFrom(timestamp(due))
        outboxes.schedule(outbox, first)
    outboxes.save(state, first)
