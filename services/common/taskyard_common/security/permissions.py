"""What each permission includes, and how much of it each role leaves."""

from collections.abc import Iterable
from typing import TypeAlias

from taskyard.v1 import access_service_pb2 as api

Permission: TypeAlias = api.Permission.ValueType
Permissions: TypeAlias = frozenset[Permission]
Role: TypeAlias = api.Role.ValueType
READ, WRITE, APPROVE = api.PERMISSION_READ, api.PERMISSION_WRITE, api.PERMISSION_APPROVE
ADMIN, NODE, REPORT = api.PERMISSION_ADMIN, api.PERMISSION_NODE, api.PERMISSION_REPORT

_IMPLIED = {
    READ: {READ},
    REPORT: {READ, REPORT},
    WRITE: {READ, REPORT, WRITE},
    APPROVE: {READ, APPROVE},
    ADMIN: {READ, REPORT, WRITE, APPROVE, ADMIN},
    NODE: {NODE},
    api.PERMISSION_JOIN: {api.PERMISSION_JOIN},
}
# From the least role to the greatest.
_MOST = {
    api.ROLE_MEMBER: [READ],
    api.ROLE_WRITER: [WRITE],
    api.ROLE_APPROVER: [WRITE, APPROVE],
    api.ROLE_ADMIN: [ADMIN],
    api.ROLE_OWNER: [ADMIN],
}
ROLES = tuple(_MOST)
# A principal of this name stands for all whom the identity provider puts in the group that follows.
GROUP_PREFIX = "group:"


def implied(named: Iterable[Permission]) -> Permissions:
    return frozenset(each for one in named for each in _IMPLIED.get(one, ()))


def capped(given: Permissions, role: Role, kind: api.PrincipalKind.ValueType) -> Permissions:
    if role == api.ROLE_MEMBER and kind == api.PRINCIPAL_KIND_BOT:
        return given - {ADMIN}
    return given & implied(_MOST.get(role, ()))
