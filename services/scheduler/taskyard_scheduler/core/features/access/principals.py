"""Workspaces, the people and bots in them, and who may manage whom."""

from taskyard._support.times import seconds, timestamp
from taskyard.errors import Code, TaskyardError, invalid, not_found, quoted
from taskyard.v1 import access_service_pb2 as api
from taskyard.v1.project_service_pb2 import Workspace
from taskyard_common.internal.v1.directory_pb2 import DirectoryVersion, StoredToken
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.state import Kind, State

TOKENS = Kind("token", StoredToken)
PRINCIPALS = Kind("principal", api.Principal)
WORKSPACES = Kind("workspace", Workspace)
VERSIONS = Kind("directory_version", DirectoryVersion)
DEFAULT_WORKSPACE = "default"
# Every gateway holds all tokens and principals, so no tenant may add them without end.
MOST_IN_WORKSPACE = 5000


def new_signing_secret(state: State) -> str:
    return f"whsec_{state.entropy(24).hex()}"


def owns(caller: Caller, project: str) -> bool:
    return caller.system_admin or project in caller.owns


def require_workspace(state: State, name: str) -> None:
    if name not in state.documents(WORKSPACES):
        raise not_found(f"No workspace {quoted(name)}: see `taskyard workspace list`")


def find(state: State, workspace: str, name: str) -> api.Principal | None:
    return state.documents(PRINCIPALS).get(f"{workspace}/{name}")


def find_or_draft(
    state: State, workspace: str, name: str, kind: api.PrincipalKind.ValueType
) -> api.Principal:
    """The principal, or a new one that is not saved yet."""
    principal = find(state, workspace, name)
    if principal is None:
        if (
            sum(each.workspace == workspace for each in state.documents(PRINCIPALS).values())
            >= MOST_IN_WORKSPACE
        ):
            raise invalid(f"A workspace holds at most {MOST_IN_WORKSPACE:,} people and bots: remove some")
        kind = kind or api.PRINCIPAL_KIND_PERSON
        return api.Principal(name=name, workspace=workspace, kind=kind, is_active=True)
    if kind and kind != principal.kind:
        word = "bot" if principal.kind == api.PRINCIPAL_KIND_BOT else "person"
        raise TaskyardError(Code.ALREADY_EXISTS, f"{name} is a {word} in this workspace: choose another name")
    return principal


def version(state: State) -> DirectoryVersion:
    return state.documents(VERSIONS).get("", DirectoryVersion())


def add_version(state: State) -> None:
    """By its first token, so that a backup from release 0.1.0 gets the same as its installation did."""
    if "" not in state.documents(VERSIONS):
        every = [each.token for each in state.documents(TOKENS).values()]
        founded_at = min((seconds(each.created_at) for each in every), default=state.now)
        used_at = max(
            (seconds(at) for each in every for at in (each.created_at, each.last_used_at)), default=0
        )
        first = DirectoryVersion(founded_at=timestamp(founded_at), uncounted_until=timestamp(used_at))
        state.save(VERSIONS, "", first)


def count_change(state: State) -> None:
    """For whatever may take access away, so that gateways notice a restore that would give it back."""
    (current := version(state)).number += 1
    state.save(VERSIONS, "", current)
    state.changes.directory_changed = True


def save(state: State, principal: api.Principal) -> None:
    state.save(PRINCIPALS, f"{principal.workspace}/{principal.name}", principal)
    count_change(state)


def revoke(state: State, stored: StoredToken) -> None:
    stored.token.is_active = False
    state.save(TOKENS, stored.token.id, stored)
    count_change(state)


def take_role(state: State, principal: api.Principal, project: str) -> None:
    """Someone who is left with no role is forgotten, and a newcomer of that name inherits no token."""
    del principal.roles[project]
    principal.through.pop(project, None)
    forgotten = not principal.roles and not principal.system_admin and principal.is_active
    for stored in state.documents(TOKENS).values():
        token = stored.token
        theirs = token.is_active and (token.workspace, token.principal) == (
            principal.workspace,
            principal.name,
        )
        if theirs and (forgotten or token.projects == [project]):
            revoke(state, stored)
    save(state, principal)
    if forgotten:
        state.delete(PRINCIPALS, f"{principal.workspace}/{principal.name}")
