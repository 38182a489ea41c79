"""Roles in projects, and the people and bots who hold them."""

from taskyard.errors import denied, failed_precondition, not_found
from taskyard.v1 import access_service_pb2 as api
from taskyard_common.internal.v1.directory_pb2 import StoredToken
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access import groups, principals, revoking
from taskyard_scheduler.core.features.access.principals import DEFAULT_WORKSPACE, PRINCIPALS, TOKENS
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import audit
from taskyard_scheduler.core.shared.paging import page


def _members(state: State, project: str) -> dict[str, api.Principal]:
    return {each.name: each for each in state.documents(PRINCIPALS).values() if project in each.roles}


def _view(principal: api.Principal, project: str) -> api.Member:
    role, through = principal.roles[project], principal.through.get(project, "")
    return api.Member(principal=principal.name, kind=principal.kind, role=role, through=through)


def check_change(
    state: State, caller: Caller, principal: api.Principal, project: str, role: api.Role.ValueType
) -> None:
    before = principal.roles.get(project, api.ROLE_UNSPECIFIED)
    if {before, role} & {api.ROLE_ADMIN, api.ROLE_OWNER} and not principals.owns(caller, project):
        raise denied("Only an owner can give or take the roles admin and owner: ask one")
    if before == api.ROLE_OWNER != role and not caller.system_admin:
        owners = [each for each in _members(state, project).values() if each.roles[project] == api.ROLE_OWNER]
        if len(owners) == 1:
            raise failed_precondition(
                f"{principal.name} is the last owner of {project}: appoint another first"
            )


def set_member(state: State, request: api.SetMemberRequest, caller: Caller) -> api.SetMemberResponse:
    project, workspace = request.project, state.project(request.project).stored.workspace
    principal = principals.find_or_draft(state, workspace, request.principal, request.kind)
    check_change(state, caller, principal, project, request.role)
    principal.roles[project] = request.role
    principal.through.pop(project, None)
    principals.save(state, principal)
    groups.group_changed(state, principal)
    member = _view(principal, project)
    audit.record(state, caller, "member.set", f"{project}/{principal.name}", member, [project])
    return api.SetMemberResponse(member=member)


def remove_member(state: State, request: api.RemoveMemberRequest, caller: Caller) -> api.RemoveMemberResponse:
    project, principal = request.project, _members(state, request.project).get(request.principal)
    if principal is None:
        raise not_found(f"{request.principal} has no role in {project}: see `taskyard member list`")
    check_change(state, caller, principal, project, api.ROLE_UNSPECIFIED)
    made = _made_for_others(state, principal, project)
    if request.with_made:
        revoking.end(state, caller, revoking.revocable(state, caller, made))
    principals.take_role(state, principal, project)
    groups.group_changed(state, principal)
    audit.record(state, caller, "member.remove", f"{project}/{principal.name}", projects=[project])
    response = api.RemoveMemberResponse()
    for token in (each.token for each in made):
        response.tokens_made.add(
            id=token.id, name=token.name, permissions=token.permissions, is_active=token.is_active
        )
    return response


def _made_for_others(state: State, principal: api.Principal, project: str) -> list[StoredToken]:
    """By name, since a sign-in that made a token is forgotten once it has ended."""
    name, workspace = principal.name, principal.workspace
    named = [each for each in state.documents(TOKENS).values() if each.token.created_by == name]
    found = [*named, *revoking.made_with(state, *(each.token for each in named))]
    return [
        each
        for each in found
        if revoking.works(state, token := each.token)
        and token.principal != name
        and (project in token.projects or (not token.projects and token.workspace == workspace))
    ]


def list_members(state: State, request: api.ListMembersRequest, caller: Caller) -> api.ListMembersResponse:
    found, token = page(_members(state, request.project), request)
    members = [_view(each, request.project) for each in found]
    return api.ListMembersResponse(members=members, next_page_token=token)


def set_principal(state: State, request: api.SetPrincipalRequest, caller: Caller) -> api.SetPrincipalResponse:
    workspace = request.workspace or DEFAULT_WORKSPACE
    principals.require_workspace(state, workspace)
    if not request.system_admin and not request.kind and not principals.find(state, workspace, request.name):
        # Suspending a misspelt name must not look like success.
        raise not_found(f"No {request.name} in workspace {workspace}: see `taskyard principal list`")
    principal = principals.find_or_draft(state, workspace, request.name, request.kind)
    if any(request.HasField(name) and not getattr(request, name) for name in ("system_admin", "is_active")):
        every = (each.token for each in state.documents(TOKENS).values())
        theirs = {each.id for each in every if (each.workspace, each.principal) == (workspace, request.name)}
        revoking.keep_a_system_admin(state, theirs)
    if request.HasField("system_admin"):
        principal.system_admin = request.system_admin
    if request.HasField("is_active"):
        principal.is_active = request.is_active
    principals.save(state, principal)
    audit.record(state, caller, "principal.set", principal.name, request, sorted(principal.roles))
    return api.SetPrincipalResponse(principal=principal)


def list_principals(
    state: State, request: api.ListPrincipalsRequest, caller: Caller
) -> api.ListPrincipalsResponse:
    found, token = page(state.documents(PRINCIPALS), request)
    return api.ListPrincipalsResponse(principals=found, next_page_token=token)
