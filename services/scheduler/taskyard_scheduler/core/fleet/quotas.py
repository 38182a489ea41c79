"""Parking what a model's service has refused: an account across the fleet, or a login on one node."""

from taskyard._support.times import seconds, timestamp
from taskyard.v1.task_pb2 import FAILURE_CODE_TRANSIENT, Failure
from taskyard_scheduler.core.fleet.membership import save_node
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import ACCOUNTS, State

# The first wait and the longest. It doubles in between.
OUTAGE_SECONDS = 5, 120
UNKNOWN_RESET_SECONDS = 60, 900
# A server that is down knows little of when it will be back.
LONGEST_ASKED_IN_OUTAGE = 600
LONGEST_PARKING_SECONDS = 7 * 86_400
# A login that someone has renewed is noticed without their having to say so.
LOGIN_RETRY_SECONDS = 900


def save_account(state: State, account: Account) -> None:
    account.read_settings()
    if not account.probing:
        account.probe = None
    state.save(ACCOUNTS, account.name, account.stored)


def wait_after(failure: Failure, times: int) -> float:
    """The wait after this many refusals in a row."""
    is_outage = failure.code == FAILURE_CODE_TRANSIENT
    first, longest = OUTAGE_SECONDS if is_outage else UNKNOWN_RESET_SECONDS
    growing, asked = min(first << min(times - 1, 10), longest), seconds(failure.retry_after)
    if is_outage:
        return max(growing, min(asked, LONGEST_ASKED_IN_OUTAGE))
    return min(max(asked, 1), LONGEST_PARKING_SECONDS) if failure.HasField("retry_after") else growing


def park_account(state: State, account: Account, failure: Failure) -> None:
    stored = account.stored
    # Tasks that were running when it was parked tell nothing new.
    stored.times_parked = max(stored.times_parked + (not account.parked), 1)
    until = state.now + wait_after(failure, stored.times_parked)
    stored.parked_until.CopyFrom(timestamp(max(until, seconds(stored.parked_until))))
    stored.probing = False
    stored.message = failure.message
    save_account(state, account)
    state.deadlines.set("account", account.name, seconds(stored.parked_until))


def begin_probe(state: State, name: str) -> bool:
    """Whether the time had come."""
    account = state.account(name)
    if not account.parked:
        return False
    if (until := seconds(account.stored.parked_until)) > state.now:
        state.deadlines.set("account", name, until)
        return False
    account.stored.probing = True
    save_account(state, account)
    return True


def got_through(state: State, task: TaskRecord) -> None:
    """The task's model has answered. If the task was the probe, the rest may follow."""
    if task.account is not None and task.account.probe == task.seq:
        resume_account(state, task.account)


def resume_account(state: State, account: Account) -> None:
    account.stored.ClearField("parked_until")
    account.stored.probing = False
    account.stored.message = ""
    account.stored.times_parked = 0
    account.failed_probes = []
    save_account(state, account)


def park_login(state: State, node: Node, executor: str, failure: Failure) -> None:
    parked = node.stored.node.parked_executors
    if all(each.executor != executor for each in parked):
        until = timestamp(state.now + LOGIN_RETRY_SECONDS)
        parked.add(executor=executor, message=failure.message, until=until)
        save_node(state, node)
        state.deadlines.set("login", node.id, seconds(until))


def unpark_logins(state: State, node_id: str) -> None:
    node = state.nodes.get(node_id)
    if node is None:
        return
    parked = node.stored.node.parked_executors
    while parked and seconds(parked[0].until) <= state.now:
        del parked[0]
        save_node(state, node)
    if parked:
        state.deadlines.set("login", node_id, seconds(parked[0].until))


def restore_parking(state: State) -> None:
    for name in state.documents(ACCOUNTS):
        if state.account(name).parked:
            state.deadlines.set("account", name, seconds(state.account(name).stored.parked_until))
    for node in state.nodes.values():
        for parked in node.stored.node.parked_executors:
            state.deadlines.set("login", node.id, seconds(parked.until))
        for task in node.running.values():
            account = task.account
            if account and account.probing and task.started_at >= seconds(account.stored.parked_until):
                account.probe = task.seq
