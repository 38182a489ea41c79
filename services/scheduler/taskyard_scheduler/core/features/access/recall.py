"""Takes away again the access that a restored database has brought back. It never gives any."""

from taskyard._support.times import seconds
from taskyard.v1.access_service_pb2 import Principal
from taskyard_common.directory import has_gone_back
from taskyard_common.internal.v1.directory_pb2 import Directory, Recall
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.security.permissions import ROLES
from taskyard_scheduler.core.features.access import principals, sessions, tokens
from taskyard_scheduler.core.features.access.principals import PRINCIPALS, TOKENS
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import audit

_RESTORE = Caller(actor="restore")


def recall(state: State, request: Recall, _: Caller) -> Recall:
    seen, version = request.directory, principals.version(state)
    if has_gone_back(seen, version):  # Else another gateway was first.
        _revoke_tokens(state, seen)
        later = {(each.workspace, each.name): each for each in seen.principals}
        for principal in list(state.documents(PRINCIPALS).values()):
            _limit(state, principal, later.get((principal.workspace, principal.name)))
        sessions.close_all(state)  # Gateways do not know which of them were signed out.
        principals.count_change(state)
        version.number = seen.version.number  # No higher, or a gateway that saw more would not be heard.
    return Recall()


def _revoke_tokens(state: State, seen: Directory) -> None:
    working = {each.sha256 for each in seen.tokens}
    for stored in state.documents(TOKENS).values():
        token = stored.token
        is_new = seconds(token.created_at) > seconds(seen.sent_at)
        has_ended = stored.sha256 in seen.revoked_settings or not (is_new or stored.sha256 in working)
        if token.is_active and has_ended:
            principals.revoke(state, stored)
            tokens.audit_token(state, _RESTORE, "token.revoke", token)


def _limit(state: State, principal: Principal, later: Principal | None) -> None:
    later = later or Principal(is_active=True)  # They were left with no role, and forgotten.
    before = Principal()
    before.CopyFrom(principal)
    principal.is_active &= later.is_active
    principal.system_admin &= later.system_admin
    principal.groups[:] = [name for name in principal.groups if name in later.groups]
    for project in principal.roles.keys() & later.roles.keys():
        principal.roles[project] = min(principal.roles[project], later.roles[project], key=ROLES.index)
        if project in later.through:
            principal.through[project] = later.through[project]
        else:
            principal.through.pop(project, None)
    if principal != before:
        principals.save(state, principal)
    for project in sorted(principal.roles.keys() - later.roles.keys()):
        principals.take_role(state, principal, project)
    if principal != before:
        audit.record(state, _RESTORE, "principal.set", principal.name, projects=sorted(before.roles))
