"""Each webhook's queue of deliveries, and handing their tries to nodes.

A delivery is stored in the commit of its event. It is not a task: it takes no slot and shows in no list.
Each webhook has its own queue and its own few tries in flight, so a dead receiver holds up only itself.
"""

import heapq
from dataclasses import dataclass, field
from typing import NamedTuple

from taskyard._support.times import seconds, timestamp
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.task_pb2 import Task
from taskyard.webhooks import EXECUTOR_KIND
from taskyard_common.features import NOTICES
from taskyard_common.internal.v1.webhooks_pb2 import StoredDelivery, StoredWebhook
from taskyard_scheduler.core.features.webhooks.links import link_to
from taskyard_scheduler.core.model.changes import Connection
from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import numbered, sealing
from taskyard_scheduler.core.shared.reads import Reading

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


class InFlight(NamedTuple):
    number: int
    connection: Connection
    overdue_at: float


@dataclass
class Outbox:
    """One webhook's unfinished deliveries. Only `stored` and `open` outlast a change of leader."""

    stored: StoredWebhook
    # By number, those that are in memory.
    open: dict[int, StoredDelivery] = field(default_factory=dict)
    # A heap of (time, number). An entry is stale unless its time is its delivery's next_try_at.
    due: list[tuple[float, int]] = field(default_factory=list)
    in_flight: dict[str, InFlight] = field(default_factory=dict)
    sender: Node | None = None
    # For a chat, by event name, the delivery that has not been tried and so can take in more events.
    gathering: dict[str, StoredDelivery] = field(default_factory=dict)

    @property
    def pending(self) -> int:
        return len(self.open) + self.stored.last - self.stored.opened


@dataclass
class Outboxes:
    by_id: dict[str, Outbox] = field(default_factory=dict)
    by_project: dict[str, dict[str, Outbox]] = field(default_factory=dict)


def add_outbox(state: State, stored: StoredWebhook) -> Outbox:
    every, outbox = state.extension(Outboxes), Outbox(stored)
    every.by_id[stored.id] = outbox
    every.by_project.setdefault(stored.webhook.project, {})[stored.webhook.name] = outbox
    return outbox


def remove_outbox(state: State, outbox: Outbox) -> None:
    every, stored = state.extension(Outboxes), outbox.stored
    del every.by_id[stored.id], every.by_project[stored.webhook.project][stored.webhook.name]
    state.delete(WEBHOOKS, stored.id)
    for number in outbox.open:
        state.delete(DELIVERIES, numbered.key_of(stored.id, number))


def restore(state: State) -> None:
    for stored in state.documents(WEBHOOKS).values():
        add_outbox(state, stored)
        state.deadlines.set("deliveries", stored.id, state.now)
    for each in state.documents(DELIVERIES).values():
        outbox = state.extension(Outboxes).by_id[each.webhook_id]
        outbox.open[each.delivery.number] = each
        schedule(outbox, each)


def enqueue(state: State, outbox: Outbox, new: StoredDelivery) -> None:
    stored = outbox.stored
    stored.last += 1
    new.webhook_id, new.delivery.number = stored.id, stored.last
    new.delivery.status = api.DELIVERY_STATUS_PENDING
    new.delivery.created_at.CopyFrom(timestamp(state.now))
    if stored.opened == stored.last - 1 and len(outbox.open) < MOST_IN_MEMORY:
        stored.opened = stored.last
        keep_open(state, outbox, new)
    else:
        _archive(state, new)
    state.save(WEBHOOKS, stored.id, stored)


def keep_open(state: State, outbox: Outbox, each: StoredDelivery) -> None:
    outbox.open[each.delivery.number] = each
    save(state, each)
    schedule(outbox, each)


def save(state: State, each: StoredDelivery) -> None:
    state.save(DELIVERIES, numbered.key_of(each.webhook_id, each.delivery.number), each)


def schedule(outbox: Outbox, each: StoredDelivery) -> None:
    heapq.heappush(outbox.due, (_due_at(each), each.delivery.number))


def _due_at(each: StoredDelivery) -> float:
    return seconds(each.delivery.next_try_at)


def _archive(state: State, each: StoredDelivery) -> None:
    key = numbered.key_of(each.webhook_id, each.delivery.number)
    state.archive(DELIVERIES, key, each, expires_at=state.now + KEPT_SECONDS)


def finish_try(state: State, outbox: Outbox, token: str, outcome: api.DeliveryTry) -> None:
    each = outbox.open[outbox.in_flight.pop(token).number]
    delivery = each.delivery
    outcome.time.CopyFrom(timestamp(state.now))
    delivery.tries.append(outcome)
    delivery.ClearField("next_try_at")
    succeeded = 200 <= outcome.status_code < 300 and not outcome.error
    if not succeeded:
        outbox.sender = None  # Another node may have the route or the allow-list entry that this one lacks.
    if succeeded or len(delivery.tries) > len(WAITS):
        delivery.status = api.DELIVERY_STATUS_DELIVERED if succeeded else api.DELIVERY_STATUS_FAILED
        del outbox.open[delivery.number]
        _archive(state, each)
    else:
        wait = WAITS[len(delivery.tries) - 1] * (1 - state.random() / 10)
        delivery.next_try_at.CopyFrom(timestamp(state.now + wait))
        keep_open(state, outbox, each)


def refill(state: State, outbox: Outbox) -> Reading[None]:
    """Bring deliveries that wait in the store into memory, as far as there is room.

    It follows each report of a try, because a command can read the store and a deadline cannot.
    """
    stored = outbox.stored
    while (end := min(stored.last, stored.opened + MOST_IN_MEMORY - len(outbox.open))) > stored.opened:
        for each in (
            yield from numbered.read(state, DELIVERIES, stored.id, range(stored.opened + 1, end + 1))
        ):
            keep_open(state, outbox, each)
        stored.opened = end
        state.save(WEBHOOKS, stored.id, stored)


def can_send(node: Node, webhook: api.Webhook) -> bool:
    return (
        node.connection is not None
        and node.takes_work
        and node.abilities.serves(webhook.project)
        and (not webhook.format or NOTICES in node.abilities.features)
        and any(offer.kind == EXECUTOR_KIND for offer in node.stored.node.offer.executors)
    )


def _sender(state: State, outbox: Outbox) -> Connection | None:
    webhook = outbox.stored.webhook
    if outbox.sender is None or not can_send(outbox.sender, webhook):
        able = [node for node in state.connections.values() if can_send(node, webhook)]
        outbox.sender = able[int(state.random() * len(able))] if able else None
    return None if outbox.sender is None else outbox.sender.connection


def send_due(state: State, outbox: Outbox) -> None:
    due, in_flight, stored = outbox.due, outbox.in_flight, outbox.stored
    while due and due[0][0] <= state.now and len(in_flight) < MOST_IN_FLIGHT and not stored.webhook.paused:
        if (connection := _sender(state, outbox)) is None:
            break
        if (target := sealing.target_of(state, stored)) is None:
            break
        time, number = heapq.heappop(due)
        each = outbox.open.get(number)
        if each is None or _due_at(each) != time or any(one.number == number for one in in_flight.values()):
            continue
        if outbox.gathering.get(each.delivery.event) is each:
            del outbox.gathering[each.delivery.event]
        token = f"{stored.id}/{state.entropy(12).hex()}"
        in_flight[token] = InFlight(number, connection, state.now + _REPORT_SECONDS)
        state.outbound(connection).message.deliveries.add(
            token=token,
            target=target,
            event_id=each.delivery.event_id,
            event_name=each.delivery.event,
            event=each.event,
            task=Task(id=each.delivery.task_id, attempts=each.attempts),
            format=stored.webhook.format,
            count=each.delivery.count,
            link=link_to(state.policy.console_url, each),
        )
    if in_flight:
        state.deadlines.set("deliveries", stored.id, state.now + _CHECK_SECONDS)
    elif due and not stored.webhook.paused:
        state.deadlines.set("deliveries", stored.id, max(due[0][0], state.now + _CHECK_SECONDS))


def check_timeouts(state: State, webhook_id: str) -> None:
    """A try whose node has gone silent is made again, and does not count."""
    if outbox := state.extension(Outboxes).by_id.get(webhook_id):
        for token, sent in list(outbox.in_flight.items()):
            if sent.connection not in state.connections or sent.overdue_at <= state.now:
                del outbox.in_flight[token]
                outbox.sender = None
                schedule(outbox, outbox.open[sent.number])
        send_due(state, outbox)
