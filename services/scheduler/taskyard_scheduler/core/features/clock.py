"""When the clock is set back, every wait keeps the length that it had left.

A time that a user chose, such as start_at or a token's expiry, stays as it is.
"""

from google.protobuf.timestamp_pb2 import Timestamp

from taskyard._support.times import seconds, timestamp
from taskyard.v1.access_service_pb2 import PERMISSION_JOIN
from taskyard_scheduler.core.features.access.principals import TOKENS
from taskyard_scheduler.core.features.access.sessions import CODES, SESSIONS
from taskyard_scheduler.core.features.schedules import timetable
from taskyard_scheduler.core.features.stats.payoffs import PAYOFFS
from taskyard_scheduler.core.features.stats.periods import PERIODS
from taskyard_scheduler.core.features.webhooks.outboxes import Outboxes, keep_open
from taskyard_scheduler.core.fleet.membership import save_node
from taskyard_scheduler.core.fleet.quotas import save_account
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.state import ACCOUNTS, Kind, State
from taskyard_scheduler.core.tasks import readiness
from taskyard_scheduler.core.tasks.questions import Asking

# About when the store was last written, by its leader's clock.
LAST_WRITTEN = Kind("clock", Timestamp)

_SLACK_SECONDS = 2.5
_SAVE_SECONDS = 10


class _Latest:
    time = 0.0


def set_time(state: State, now: float) -> None:
    state.now, latest = now, state.extension(_Latest)
    if (back := latest.time - now) > _SLACK_SECONDS:
        _rewind(state, back)
        state.save(LAST_WRITTEN, "", timestamp(now))
        latest.time = now
    elif back < 0:
        latest.time = now


def remember(state: State) -> None:
    """Called for each batch that writes."""
    saved = state.documents(LAST_WRITTEN).get("")
    if saved is None or state.now - seconds(saved) > _SAVE_SECONDS:
        state.save(LAST_WRITTEN, "", timestamp(state.now))


def restore(state: State) -> None:
    """After every feature has been restored."""
    state.extension(_Latest).time = seconds(state.documents(LAST_WRITTEN).get("", Timestamp()))
    set_time(state, state.now)


def _earlier(time: Timestamp, back: float) -> None:
    time.CopyFrom(timestamp(max(seconds(time) - back, 1)))


def _rewind(state: State, back: float) -> None:
    state.deadlines.bring_forward(back)
    _rewind_tasks(state, back)
    _rewind_fleet(state, back)
    _rewind_deliveries(state, back)
    _rewind_periods(state)
    _rewind_access(state, back)
    timetable.replan(state)


def _rewind_access(state: State, back: float) -> None:
    for kind in (CODES, SESSIONS):
        for key, session in state.documents(kind).items():
            _earlier(session.expires_at, back)
            state.save(kind, key, session)
    for key, stored in state.documents(TOKENS).items():
        token = stored.token
        if (token.signed_in or PERMISSION_JOIN in token.permissions) and seconds(
            token.created_at
        ) > state.now:
            _earlier(token.created_at, back)
            _earlier(token.expires_at, back)
            state.save(TOKENS, key, stored)
            state.changes.directory_changed = True


def _rewind_tasks(state: State, back: float) -> None:
    for task in [task for task in state.tasks.values() if task.wake_at > state.now]:
        if task.runs:  # A backoff, or an outside agent's time to call.
            task.wake_at = max(task.wake_at - back, 1)
            task.due_at = min(task.due_at, task.wake_at)
            state.touch(task)
        elif task.lane is not None:  # Its start time is to come again.
            state.queue.remove(task)
            readiness.admit(state, task)
            state.touch(task)
    for task in state.extension(Asking).values():
        _earlier(task.edit_notes().task.question.expires_at, back)
        state.touch(task)


def _rewind_fleet(state: State, back: float) -> None:
    for name, stored in state.documents(ACCOUNTS).items():
        if stored.HasField("parked_until"):
            _earlier(stored.parked_until, back)
            save_account(state, state.account(name))
    for node in list(state.nodes.values()):
        node.last_seen = min(node.last_seen, state.now)
        for parked in node.stored.node.parked_executors:
            _earlier(parked.until, back)
        if node.stored.node.parked_executors:
            save_node(state, node)


def _rewind_deliveries(state: State, back: float) -> None:
    for outbox in state.extension(Outboxes).by_id.values():
        for token, sent in outbox.in_flight.items():
            outbox.in_flight[token] = sent._replace(overdue_at=sent.overdue_at - back)
        for each in outbox.open.values():
            if each.delivery.HasField("next_try_at"):
                _earlier(each.delivery.next_try_at, back)
                keep_open(state, outbox, each)


def _rewind_periods(state: State) -> None:
    """What was counted in the future goes to the present, which would otherwise last until then."""
    for project in state.projects.values():
        if project.totals.day > (state.now + timetable.CORRECTION_SECONDS) // DAY:
            project.totals.day = int(state.now // DAY)
            state.changes.projects.add(project)
    for series in (PERIODS, PAYOFFS):
        series.rewind(state, state.now + timetable.CORRECTION_SECONDS)
