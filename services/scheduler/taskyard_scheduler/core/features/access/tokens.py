"""Tokens, and the directory of them that gateways admit calls by."""

import hashlib

from taskyard._support.enums import enum_word
from taskyard._support.times import seconds, timestamp
from taskyard.errors import denied, failed_precondition, invalid, not_found, quoted
from taskyard.v1 import access_service_pb2 as api
from taskyard_common.internal.v1.directory_pb2 import Directory, StoredToken, TokenUse
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.security.permissions import NODE, Permissions, capped, implied
from taskyard_scheduler.core.features.access import principals
from taskyard_scheduler.core.features.access.principals import (
    DEFAULT_WORKSPACE,
    MOST_IN_WORKSPACE,
    PRINCIPALS,
    TOKENS,
)
from taskyard_scheduler.core.model.state import PROJECTS, State
from taskyard_scheduler.core.shared import audit
from taskyard_scheduler.core.shared.paging import page

_SETTINGS = "settings"


def directory(state: State) -> Directory:
    every = state.documents(TOKENS).values()
    return Directory(
        tokens=(stored for stored in every if stored.token.is_active),
        projects=state.documents(PROJECTS).values(),
        principals=state.documents(PRINCIPALS).values(),
        version=principals.version(state),
        sent_at=timestamp(state.now),
        revoked_settings=(
            each.sha256 for each in every if not each.token.is_active and each.token.created_by == _SETTINGS
        ),
    )


def digest_of(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def new_secret(state: State) -> str:
    return f"opr_{state.entropy(32).hex()}"


def save(state: State, token: api.Token, secret: str, may_own: bool, caller: Caller) -> None:
    token.is_active, token.created_by, token.made_with = True, caller.actor, caller.token_id
    token.created_at.CopyFrom(timestamp(state.now))
    state.save(TOKENS, token.id, StoredToken(token=token, sha256=digest_of(secret), may_own=may_own))
    state.changes.directory_changed = True
    audit_token(state, caller, "token.create", token)


def audit_token(state: State, caller: Caller, action: str, token: api.Token) -> None:
    """The detail names no project, since the admins of each project read it."""
    detail = api.Token(
        name=token.name,
        permissions=token.permissions,
        principal=token.principal,
        all_workspaces=token.all_workspaces,
    )
    audit.record(state, caller, action, token.id, detail, token.projects or _projects_of(state, token))


def _projects_of(state: State, token: api.Token) -> list[str]:
    """Where a token that lists no projects works today, unless that is everywhere."""
    if token.all_workspaces:
        return []
    if principal := principals.find(state, token.workspace, token.principal):
        return sorted(principal.roles)
    return [each.name for each in state.documents(PROJECTS).values() if each.workspace == token.workspace]


def install_token(state: State, name: str, permission: api.Permission.ValueType, secret: str) -> bool:
    """Accept a token from the settings. A new secret replaces the old; a revoked one stays revoked.

    False if it is another token's: clients read TASKYARD_TOKEN too, and must not become the admin by it.
    """
    digest = digest_of(secret)
    holder = next((each.token for each in state.documents(TOKENS).values() if each.sha256 == digest), None)
    if holder is None:
        token = api.Token(id=name, name=name, permissions=[permission], all_workspaces=True)
        save(state, token, secret, True, Caller(actor=_SETTINGS))
    return holder is None or holder.id == name or (permission == NODE and NODE in holder.permissions)


def own_token(state: State, caller: Caller) -> api.Token:
    """A gateway may not yet have heard of a revocation, and a token made now would outlive it."""
    token = state.documents(TOKENS).get(caller.token_id, StoredToken()).token
    if not token.is_active:
        raise denied("The token has been revoked: ask an admin for another")
    return token


def _manages_workspace(own: api.Token) -> bool:
    return not own.projects and not own.principal


def create(state: State, request: api.CreateTokenRequest, caller: Caller) -> api.CreateTokenResponse:
    own, id = own_token(state, caller), state.entropy(6).hex()
    token = api.Token(
        id=id,
        name=request.name or request.principal or id,
        permissions=request.permissions,
        projects=dict.fromkeys(request.projects),
        workspace=request.workspace,
        principal=request.principal,
        all_workspaces=request.all_workspaces,
    )
    if not caller.system_admin:
        _confine(token, own, caller)
    _bind(state, token, own)
    _limit_life(state, token, request, own)
    if token.principal:
        _check_principal(state, token, caller)
    active = (each.token for each in state.documents(TOKENS).values() if each.token.is_active)
    if sum(each.workspace == token.workspace for each in active) >= MOST_IN_WORKSPACE:
        raise invalid(f"A workspace holds at most {MOST_IN_WORKSPACE:,} tokens: revoke some, expired or not")
    may_own = caller.system_admin or (bool(token.projects) and set(token.projects) <= set(caller.owns))
    secret = new_secret(state)
    save(state, token, secret, may_own, caller)
    return api.CreateTokenResponse(token=token, secret=secret)


def _confine(token: api.Token, own: api.Token, caller: Caller) -> None:
    if token.all_workspaces or (token.workspace and token.workspace != own.workspace):
        raise denied("Only a system admin can make a token beyond their own workspace: ask one")
    for name in token.projects:
        if name not in caller.manages:
            raise denied(f"You do not manage project {quoted(name)}: ask one of its admins for the token")
    if not token.projects and not _manages_workspace(own):
        token.projects[:] = caller.manages


def _bind(state: State, token: api.Token, own: api.Token) -> None:
    homes = {state.project(name).stored.workspace for name in token.projects}
    if token.all_workspaces and not token.principal:
        if token.workspace:
            raise invalid("The token is for one workspace and for all: choose one of the two")
        return
    token.workspace = token.workspace or min(homes, default=own.workspace or DEFAULT_WORKSPACE)
    principals.require_workspace(state, token.workspace)
    if not token.all_workspaces and homes - {token.workspace}:
        raise invalid("A token is bound to one workspace, and these projects are not all in it: make several")


def _limit_life(state: State, token: api.Token, request: api.CreateTokenRequest, own: api.Token) -> None:
    # A sign-in ends so that its person signs in again, which says nothing of how long a script may run.
    bounded = own.HasField("expires_at") and not own.signed_in
    if request.HasField("expires_at"):
        if seconds(request.expires_at) <= state.now:
            raise invalid("The token would have expired already: give a time in the future")
        if bounded and seconds(request.expires_at) > seconds(own.expires_at):
            raise denied(f"Your own token ends at {own.expires_at.ToJsonString()}: give no later time")
        token.expires_at.CopyFrom(request.expires_at)
    elif bounded:
        token.expires_at.CopyFrom(own.expires_at)


def _check_principal(state: State, token: api.Token, caller: Caller) -> None:
    principal = principals.find(state, token.workspace, token.principal)
    if principal is None and token.all_workspaces:
        raise not_found(
            f"The workspace {token.workspace} has no {token.principal}: give theirs with --workspace"
        )
    if principal is None or not (
        token.all_workspaces or any(name in principal.roles for name in token.projects or principal.roles)
    ):
        raise not_found(
            f"{token.principal} has no role where the token would work: run `taskyard member add` first"
        )
    if token.all_workspaces and not principal.system_admin:
        raise invalid(f"{token.principal} is not a system admin: see `taskyard principal set`")
    if outranks(state, token, caller):
        raise denied(f"{token.principal} is an owner: ask an owner to make their token")
    if lacking := set(token.permissions) - _rights(state, token):
        words = " or ".join(enum_word(api.Permission.DESCRIPTOR, each) for each in sorted(lacking))
        raise failed_precondition(
            f"The role of {token.principal} leaves the token no {words} permission: "
            "give them a greater role first, or the token less"
        )


def _rights(state: State, token: api.Token) -> Permissions:
    """What it may do today in at least one project."""
    given, principal = implied(token.permissions), principals.find(state, token.workspace, token.principal)
    if principal is None or (token.all_workspaces and principal.system_admin):
        return given
    roles = (role for name, role in principal.roles.items() if not token.projects or name in token.projects)
    return frozenset().union(*(capped(given, role, principal.kind) for role in roles))


def outranks(state: State, token: api.Token, caller: Caller) -> bool:
    principal = principals.find(state, token.workspace, token.principal)
    return principal is not None and any(
        principal.roles.get(name) == api.ROLE_OWNER and not principals.owns(caller, name)
        for name in token.projects or principal.roles
    )


def managed(state: State, caller: Caller) -> dict[str, StoredToken]:
    every, own, projects = state.documents(TOKENS), own_token(state, caller), set(caller.manages)
    if caller.system_admin:
        return every

    def within_reach(token: api.Token) -> bool:
        if token.all_workspaces or not token.projects:
            return not token.all_workspaces and token.workspace == own.workspace and _manages_workspace(own)
        return projects.issuperset(token.projects)

    return {id: each for id, each in every.items() if id == own.id or within_reach(each.token)}


def list_tokens(state: State, request: api.ListTokensRequest, caller: Caller) -> api.ListTokensResponse:
    stored, next_page = page(managed(state, caller), request)
    response = api.ListTokensResponse(tokens=[each.token for each in stored], next_page_token=next_page)
    for token in response.tokens:
        rights = _rights(state, token)
        # Those that no other includes.
        token.effective_permissions[:] = sorted(
            each for each in rights if each not in implied(rights - {each})
        )
    return response


def note_use(state: State, request: TokenUse, caller: Caller) -> TokenUse:
    if stored := state.documents(TOKENS).get(request.token_id):
        stored.token.last_used_at.CopyFrom(timestamp(state.now))
        state.save(TOKENS, request.token_id, stored)
    return request
