"""What a token may do in each project: its permissions, capped by its principal's role."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from taskyard._support.times import seconds
from taskyard.v1 import access_service_pb2 as api
from taskyard.v1.project_service_pb2 import Project
from taskyard_common.internal.v1.directory_pb2 import StoredToken
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.security.permissions import (
    ADMIN,
    APPROVE,
    NODE,
    READ,
    REPORT,
    WRITE,
    Permission,
    Permissions,
    capped,
    implied,
)

__all__ = ["ADMIN", "APPROVE", "NODE", "READ", "REPORT", "WRITE", "Grant", "Permission", "grant_of"]


@dataclass(frozen=True)
class Grant:
    token: api.Token
    expires_at: float
    # All that it may do in at least one project, and what it may do in each.
    permissions: Permissions
    by_project: Mapping[str, Permissions]
    roles: Mapping[str, api.Role.ValueType]
    caller: Caller
    _narrowed: dict[str, "Grant"] = field(default_factory=dict, compare=False)

    @property
    def home_project(self) -> str:
        if self.token.projects:
            return self.token.projects[0]
        return "default" if "default" in self.by_project else min(self.by_project, default="default")

    def within(self, project: str) -> "Grant":
        """The grant for a call in one project. A node's calls name no project of their own."""
        if NODE in self.permissions:
            return self
        if project not in self._narrowed:
            held, whole = self.by_project[project], self.caller
            caller = Caller(
                actor=whole.actor,
                projects=[project],
                may_approve=APPROVE in held,
                token_id=whole.token_id,
                principal=whole.principal,
                system_admin=whole.system_admin,
                workspace=whole.workspace,
                manages=[project] if ADMIN in held else [],
                owns=[project] if project in whole.owns else [],
            )
            self._narrowed[project] = Grant(
                self.token, self.expires_at, held, self.by_project, self.roles, caller
            )
        return self._narrowed[project]


def grant_of(stored: StoredToken, principal: api.Principal | None, projects: Iterable[Project]) -> Grant:
    token = stored.token
    given = implied(token.permissions)
    everywhere = token.all_workspaces and (principal is None or principal.system_admin)
    listed = set(token.projects)
    names = [
        project.name
        for project in projects
        if (everywhere or project.workspace == token.workspace) and (not listed or project.name in listed)
    ]
    by_project, roles = dict.fromkeys(names, given), {}
    if principal is not None and not everywhere:
        roles = {name: principal.roles[name] for name in names if name in principal.roles}
        by_project = {name: capped(given, role, principal.kind) for name, role in roles.items()}

    unbounded = everywhere and not listed
    manages = [] if unbounded else [name for name, held in by_project.items() if ADMIN in held]
    caller = Caller(
        actor=token.principal or token.name,
        projects=() if unbounded else sorted(by_project),
        token_id=token.id,
        principal=token.principal,
        system_admin=unbounded and ADMIN in given,
        workspace="" if everywhere else token.workspace,
        manages=manages,
        owns=[name for name in manages if stored.may_own and roles.get(name) == api.ROLE_OWNER],
    )
    expires_at = seconds(token.expires_at) if token.HasField("expires_at") else float("inf")
    # With no project it holds no permission, so the empty list in its caller is never taken for "all".
    return Grant(token, expires_at, frozenset().union(*by_project.values()), by_project, roles, caller)
