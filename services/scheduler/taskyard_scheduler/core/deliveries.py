"""Each webhook's queue of deliveries, and handing their tries to nodes.

A delivery is stored in the commit of its event. It is not a task: it takes no slot and shows in no list.
Each webhook has its own queue and its own few tries in flight, so a dead receiver holds up only itself.
"""

import heapq
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from taskyard._support.limits import MAX_NOTE_BYTES
from taskyard._support.times import seconds, timestamp
from taskyard.redaction import start_of
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_pb2 import Task
from taskyard.webhooks import EVENT_NAMES, EXECUTOR_KIND
from taskyard_common.internal.v1.webhooks_pb2 import StoredDelivery, StoredWebhook
from taskyard_scheduler.core import numbered
from taskyard_scheduler.core.changes import Connection
from taskyard_scheduler.core.fleet import Node
from taskyard_scheduler.core.project import DAY
from taskyard_scheduler.core.recall import Steps
from taskyard_scheduler.core.record import Row
from taskyard_scheduler.core.registry import on_deadline, on_events, on_restore
from taskyard_scheduler.core.state import Kind, State

WEBHOOKS = Kind("webhook", StoredWebhook)
DELIVERIES = Kind("delivery", StoredDelivery)

# About 21 hours in all, which outlasts a night's outage.
WAITS = (2, 10, 60, 300, 1800, 7200, 21_600, 43_200)
MOST_IN_FLIGHT = 8
# Later deliveries wait in the store, so a dead receiver costs bounded memory.
MOST_IN_MEMORY = 500
KEPT_SECONDS = 30 * DAY
# Well past a node's own limit for one POST.
_REPORT_SECONDS = 45
_CHECK_SECONDS = 1


class Flight(NamedTuple):
    number: int
    connection: Connection
    overdue_at: float


@dataclass
class Outlet:
    """A webhook as it is served. All but `stored` and `open` starts afresh with each leader."""

    stored: StoredWebhook
    open: dict[int, StoredDelivery] = field(default_factory=dict)
    # Times and numbers. An entry counts only while it has its delivery's next_try_at.
    due: list[tuple[float, int]] = field(default_factory=list)
    flights: dict[str, Flight] = field(default_factory=dict)
    sender: Node | None = None

    @property
    def pending(self) -> int:
        return len(self.open) + self.stored.last - self.stored.opened


@dataclass
class Outlets:
    by_id: dict[str, Outlet] = field(default_factory=dict)
    by_project: dict[str, dict[str, Outlet]] = field(default_factory=dict)


_outlets: WeakKeyDictionary[State, Outlets] = WeakKeyDictionary()


def outlets(state: State) -> Outlets:
    if state not in _outlets:
        _outlets[state] = Outlets()
    return _outlets[state]


def add_outlet(state: State, stored: StoredWebhook) -> Outlet:
    every, outlet = outlets(state), Outlet(stored)
    every.by_id[stored.id] = outlet
    every.by_project.setdefault(stored.webhook.project, {})[stored.webhook.name] = outlet
    return outlet


def remove_outlet(state: State, outlet: Outlet) -> None:
    every, stored = outlets(state), outlet.stored
    del every.by_id[stored.id], every.by_project[stored.webhook.project][stored.webhook.name]
    state.delete(WEBHOOKS, stored.id)
    for number in outlet.open:
        state.delete(DELIVERIES, numbered.key_of(stored.id, number))


@on_restore
def restore(state: State) -> None:
    for stored in state.shelf(WEBHOOKS).values():
        add_outlet(state, stored)
        state.deadlines.set("deliveries", stored.id, state.now)
    for each in state.shelf(DELIVERIES).values():
        outlet = outlets(state).by_id[each.webhook_id]
        outlet.open[each.delivery.number] = each
        _line_up(outlet, each)


@on_events
def announce(state: State, rows: list[Row]) -> None:
    if not state.shelf(WEBHOOKS):
        return
    by_project, fed = outlets(state).by_project, {}
    for row in rows:
        if row[2] in by_project:
            for outlet in by_project[row[2]].values():
                if EVENT_NAMES[row[3]] in outlet.stored.webhook.events:
                    enqueue(state, outlet, _draft(state, row))
                    fed[outlet.stored.id] = outlet
    for outlet in fed.values():
        send_due(state, outlet)


def _draft(state: State, row: Row) -> StoredDelivery:
    sequence, seq, project, type, status, time, run, node_id, detail = row
    task, event = state.changes.tasks[seq], Event.FromString(detail or b"")
    event.sequence, event.task_id, event.project, event.type = sequence, task.id, project, type
    event.status, event.run, event.node_id = status, run, node_id
    event.time.CopyFrom(timestamp(time))
    event.message = start_of(event.message, MAX_NOTE_BYTES)
    delivery = api.Delivery(event_id=f"{task.id}.{sequence}", event=EVENT_NAMES[type], task_id=task.id)
    return StoredDelivery(delivery=delivery, event=event, attempts=task.attempts)


def enqueue(state: State, outlet: Outlet, new: StoredDelivery) -> None:
    stored = outlet.stored
    stored.last += 1
    new.webhook_id, new.delivery.number = stored.id, stored.last
    new.delivery.status = api.DELIVERY_STATUS_PENDING
    new.delivery.created_at.CopyFrom(timestamp(state.now))
    if stored.opened == stored.last - 1 and len(outlet.open) < MOST_IN_MEMORY:
        stored.opened = stored.last
        keep_open(state, outlet, new)
    else:
        _archive(state, new)
    state.save(WEBHOOKS, stored.id, stored)


def keep_open(state: State, outlet: Outlet, each: StoredDelivery) -> None:
    outlet.open[each.delivery.number] = each
    state.save(DELIVERIES, numbered.key_of(each.webhook_id, each.delivery.number), each)
    _line_up(outlet, each)


def _line_up(outlet: Outlet, each: StoredDelivery) -> None:
    heapq.heappush(outlet.due, (_due_at(each), each.delivery.number))


def _due_at(each: StoredDelivery) -> float:
    return seconds(each.delivery.next_try_at)


def _archive(state: State, each: StoredDelivery) -> None:
    key = numbered.key_of(each.webhook_id, each.delivery.number)
    state.archive(DELIVERIES, key, each, expires_at=state.now + KEPT_SECONDS)


def conclude(state: State, outlet: Outlet, token: str, outcome: api.DeliveryTry) -> None:
    each = outlet.open[outlet.flights.pop(token).number]
    delivery = each.delivery
    outcome.time.CopyFrom(timestamp(state.now))
    delivery.tries.append(outcome)
    delivery.ClearField("next_try_at")
    succeeded = 200 <= outcome.status_code < 300
    if not succeeded:
        outlet.sender = None  # Another node may have the route or the allow-list entry that this one lacks.
    if succeeded or len(delivery.tries) > len(WAITS):
        delivery.status = api.DELIVERY_STATUS_DELIVERED if succeeded else api.DELIVERY_STATUS_FAILED
        del outlet.open[delivery.number]
        _archive(state, each)
    else:
        wait = WAITS[len(delivery.tries) - 1] * (1 - state.random() / 10)
        delivery.next_try_at.CopyFrom(timestamp(state.now + wait))
        keep_open(state, outlet, each)


def refill(state: State, outlet: Outlet) -> Steps[None]:
    """Only a report makes room, and its command can read the store, which a deadline cannot."""
    stored = outlet.stored
    while (end := min(stored.last, stored.opened + MOST_IN_MEMORY - len(outlet.open))) > stored.opened:
        for each in (
            yield from numbered.read(state, DELIVERIES, stored.id, range(stored.opened + 1, end + 1))
        ):
            keep_open(state, outlet, each)
        stored.opened = end
        state.save(WEBHOOKS, stored.id, stored)


def can_send(node: Node, project: str) -> bool:
    return (
        node.connection is not None
        and node.takes_work
        and node.abilities.serves(project)
        and any(offer.kind == EXECUTOR_KIND for offer in node.stored.node.offer.executors)
    )


def _sender(state: State, outlet: Outlet) -> Connection | None:
    project = outlet.stored.webhook.project
    if outlet.sender is None or not can_send(outlet.sender, project):
        able = [node for node in state.connections.values() if can_send(node, project)]
        outlet.sender = able[int(state.random() * len(able))] if able else None
    return None if outlet.sender is None else outlet.sender.connection


def send_due(state: State, outlet: Outlet) -> None:
    due, flights, stored = outlet.due, outlet.flights, outlet.stored
    while due and due[0][0] <= state.now and len(flights) < MOST_IN_FLIGHT and not stored.webhook.paused:
        if (connection := _sender(state, outlet)) is None:
            break
        time, number = heapq.heappop(due)
        each = outlet.open.get(number)
        if each is None or _due_at(each) != time or any(one.number == number for one in flights.values()):
            continue
        token = f"{stored.id}/{state.entropy(12).hex()}"
        flights[token] = Flight(number, connection, state.now + _REPORT_SECONDS)
        state.mail(connection).message.deliveries.add(
            token=token,
            target=stored.target,
            event_id=each.delivery.event_id,
            event_name=each.delivery.event,
            event=each.event,
            task=Task(id=each.delivery.task_id, attempts=each.attempts),
        )
    if flights:
        state.deadlines.set("deliveries", stored.id, state.now + _CHECK_SECONDS)
    elif due and not stored.webhook.paused:
        state.deadlines.set("deliveries", stored.id, max(due[0][0], state.now + _CHECK_SECONDS))


@on_deadline("deliveries")
def look_again(state: State, webhook_id: str) -> None:
    """A try whose node has gone silent is made again, and does not count."""
    if outlet := outlets(state).by_id.get(webhook_id):
        for token, flight in list(outlet.flights.items()):
            if flight.connection not in state.connections or flight.overdue_at <= state.now:
                del outlet.flights[token]
                outlet.sender = None
                _line_up(outlet, outlet.open[flight.number])
        send_due(state, outlet)
