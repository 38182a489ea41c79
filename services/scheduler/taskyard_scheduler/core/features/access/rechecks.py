"""Gateways take turns to ask the identity provider whether each sign-in still holds."""

from taskyard._support.times import seconds, timestamp
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.sessions_pb2 import DueRechecks, Recheck, ReportRecheck, TakeRechecks
from taskyard_scheduler.core.features.access import groups, principals, revoking, tokens
from taskyard_scheduler.core.features.access.principals import TOKENS
from taskyard_scheduler.core.model.state import Kind, State

RECHECKS = Kind("recheck", Recheck)

_MOST_AT_ONCE = 20


def keep(state: State, token_id: str, refresh_token: bytes) -> None:
    recheck = Recheck(token_id=token_id, refresh_token=refresh_token, asked_at=timestamp(state.now))
    state.save(RECHECKS, token_id, recheck)


def take(state: State, request: TakeRechecks, _: Caller) -> DueRechecks:
    due = []
    for id, recheck in list(state.documents(RECHECKS).items()):
        stored = state.documents(TOKENS).get(id)
        if stored is None or not revoking.works(state, stored.token):
            state.delete(RECHECKS, id)
        elif abs(state.now - seconds(recheck.asked_at)) >= request.interval_seconds:  # A clock can go back.
            due.append(recheck)
    taken = sorted(due, key=lambda each: seconds(each.asked_at))[:_MOST_AT_ONCE]
    for recheck in taken:
        keep(state, recheck.token_id, recheck.refresh_token)
    return DueRechecks(rechecks=taken)


def report(state: State, request: ReportRecheck, _: Caller) -> DueRechecks:
    stored = state.documents(TOKENS).get(request.token_id)
    if stored is None or not stored.token.is_active:
        return DueRechecks()
    if request.refused:
        principals.revoke(state, stored)
        tokens.audit_token(state, Caller(actor="identity provider"), "token.revoke", stored.token)
    elif request.refresh_token:
        keep(state, request.token_id, request.refresh_token)
    if request.HasField("person"):
        for person in groups.everywhere(state, stored.token.principal):
            now = groups.known(state, person.workspace, request.person.groups)
            if person.subject == request.person.subject and set(now) != set(person.groups):
                person.groups[:] = now
                groups.apply_groups(state, person)
    return DueRechecks()
