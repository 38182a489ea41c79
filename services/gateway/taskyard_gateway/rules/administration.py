"""ProjectService and AccessService. The scheduler, which knows the roles, decides who may manage whom."""

from taskyard.errors import denied, invalid
from taskyard.v1 import access_service_pb2 as access
from taskyard.v1 import project_service_pb2 as projects
from taskyard_common.security.permissions import GROUP_PREFIX, ROLES
from taskyard_gateway.access.grants import ADMIN, NODE, READ
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields


def _settings(
    request: projects.CreateProjectRequest | projects.UpdateProjectRequest, admission: Admission
) -> None:
    if request.settings.HasField("weight"):
        if not admission.grant.caller.system_admin:
            raise denied("A project's weight takes from other projects: ask a system admin to set it")
        fields.between("weight", request.settings.weight, 0.001, 1000)
    fields.budget("daily_budget", request.settings.daily_budget)


def _new_project(request: projects.CreateProjectRequest, admission: Admission) -> None:
    fields.slug("The project's name", request.name)
    fields.slug("The workspace's name", request.workspace or "default")
    _settings(request, admission)


def _new_workspace(request: projects.CreateWorkspaceRequest, _: Admission) -> None:
    fields.slug("The workspace's name", request.name)


def _new_token(request: access.CreateTokenRequest, _: Admission) -> None:
    fields.line("The token's name", request.name)
    fields.timestamp("expires_at", request.expires_at)
    fields.names("projects", request.projects, 1000)
    permissions = set(request.permissions)
    if not permissions or not permissions <= set(access.Permission.values()[1:]) - {access.PERMISSION_JOIN}:
        raise invalid("Give the token a permission: read, report, write, approve, admin or node")
    if NODE in permissions and len(permissions) > 1:
        raise invalid("A node token can do nothing else: make two tokens")
    request.permissions[:] = sorted(permissions)
    if request.principal:
        request.principal = fields.principal_name(request.principal)
        if NODE in permissions:
            raise invalid("A node token belongs to no person or bot: leave the principal out")


def _member_name(name: str) -> str:
    if not name.startswith(GROUP_PREFIX):
        return fields.principal_name(name)
    # Providers compare their groups' names exactly, and allow spaces and slashes in them.
    group = name.removeprefix(GROUP_PREFIX).strip()
    fields.line("The group's name", group)
    if not group:
        raise invalid(f"Give the group's name after {GROUP_PREFIX}")
    return GROUP_PREFIX + group


def _member(request: access.SetMemberRequest, _: Admission) -> None:
    request.principal = _member_name(request.principal)
    if request.role not in ROLES:
        raise invalid("Give a role: member, writer, approver, admin or owner")
    if request.principal.startswith(GROUP_PREFIX):
        request.kind = access.PRINCIPAL_KIND_GROUP
    else:
        fields.between("kind", request.kind, 0, access.PRINCIPAL_KIND_BOT)


def _former_member(request: access.RemoveMemberRequest, _: Admission) -> None:
    request.principal = _member_name(request.principal)


def _principal(request: access.SetPrincipalRequest, _: Admission) -> None:
    request.name = fields.principal_name(request.name)
    fields.between("kind", request.kind, 0, access.PRINCIPAL_KIND_BOT)


def _audit(request: access.ListAuditEntriesRequest, admission: Admission) -> None:
    if request.everything and not admission.grant.caller.system_admin:
        raise denied("The whole installation's audit log is for system admins: ask for one project's")


def _identity(_: access.GetIdentityRequest, admission: Admission) -> access.GetIdentityResponse:
    grant = admission.grant
    response = access.GetIdentityResponse(token=grant.token, system_admin=grant.caller.system_admin)
    response.token.last_used_at.GetCurrentTime()
    for name, held in sorted(grant.by_project.items()):
        response.projects.add(project=name, permissions=sorted(held), role=grant.roles.get(name))
    return response


RULES = [
    rule(projects.CreateWorkspaceRequest, ADMIN, via=Via.LEADER, check=_new_workspace, fleet_wide=True),
    rule(projects.ListWorkspacesRequest, READ, via=Via.LEADER),
    rule(projects.CreateProjectRequest, ADMIN, via=Via.LEADER, check=_new_project, fleet_wide=True),
    rule(projects.UpdateProjectRequest, ADMIN, via=Via.LEADER, check=_settings),
    rule(projects.ListProjectsRequest, READ, via=Via.LEADER),
    rule(access.CreateTokenRequest, ADMIN, via=Via.LEADER, check=_new_token),
    rule(access.ListTokensRequest, ADMIN, via=Via.LEADER),
    rule(access.RevokeTokenRequest, ADMIN, via=Via.LEADER),
    rule(access.GetIdentityRequest, READ, via=Via.GATEWAY, check=_identity),
    rule(access.SetMemberRequest, ADMIN, via=Via.LEADER, check=_member),
    rule(access.RemoveMemberRequest, ADMIN, via=Via.LEADER, check=_former_member),
    rule(access.ListMembersRequest, READ, via=Via.LEADER),
    rule(access.SetPrincipalRequest, ADMIN, via=Via.LEADER, check=_principal, fleet_wide=True),
    rule(access.ListPrincipalsRequest, ADMIN, via=Via.LEADER, fleet_wide=True),
    rule(access.ListAuditEntriesRequest, ADMIN, via=Via.LEADER, check=_audit),
]
