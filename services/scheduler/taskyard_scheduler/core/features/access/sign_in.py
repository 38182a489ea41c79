"""Letting in a person whom the identity provider has vouched for. Each sign-in is a token of theirs."""

from taskyard._support.times import seconds, timestamp
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import access_service_pb2 as api
from taskyard.v1.http_pb2 import Login
from taskyard.v1.session_service_pb2 import CreateSignInCodeResponse
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.sessions_pb2 import AdmitPerson, ClaimLogin
from taskyard_scheduler.core.features.access import groups, principals, rechecks, revoking, sessions, tokens
from taskyard_scheduler.core.features.access.principals import DEFAULT_WORKSPACE, TOKENS, WORKSPACES
from taskyard_scheduler.core.model.state import State

_MOST_FOR_A_PERSON = 20


def admit(state: State, request: AdmitPerson, _: Caller) -> CreateSignInCodeResponse:
    known = groups.everywhere(state, request.name)
    # An address can pass to someone else. A new provider is the operator's doing, and starts afresh.
    issuer = request.subject.partition(" ")[0]
    if any(each.subject.startswith(f"{issuer} ") and each.subject != request.subject for each in known):
        raise _refusal("NAME_TAKEN")
    workspace = _workspace(state, request)
    person = (
        principals.find_or_draft(state, workspace, request.name, api.PRINCIPAL_KIND_PERSON)
        if workspace
        else None
    )
    # Leaving a group counts in every workspace, and even if that leaves them no way in.
    for each in known if person is None or person in known else [*known, person]:
        if each.kind == api.PRINCIPAL_KIND_PERSON:
            each.subject = request.subject
            each.groups[:] = groups.known(state, each.workspace, request.groups)
            groups.apply_groups(state, each)
    if person is None:
        raise _refusal("NO_ROLE")
    if not person.is_active:
        raise _refusal("SUSPENDED")

    _forget_old_sign_ins(state, person)
    token = api.Token(
        id=state.entropy(6).hex(),
        name="login" if request.challenge else "browser",
        permissions=[api.PERMISSION_ADMIN],
        workspace=workspace,
        principal=person.name,
        all_workspaces=person.system_admin,
        expires_at=timestamp(state.now + request.life_seconds),
        signed_in=True,
    )
    # Nobody learns this secret: a browser gets a session, and `claim` replaces it.
    tokens.save(state, token, tokens.new_secret(state), True, Caller(actor=person.name))
    if request.refresh_token:
        rechecks.keep(state, token.id, request.refresh_token)
    return sessions.new_code(state, state.documents(TOKENS)[token.id].sha256, request.challenge)


def claim(state: State, request: ClaimLogin, _: Caller) -> Login:
    digest = sessions.spend_code(state, request.code, request.challenge)
    stored = next((each for each in state.documents(TOKENS).values() if each.sha256 == digest), None)
    if stored is None or not stored.token.signed_in:
        raise sessions.code_spent()
    secret = tokens.new_secret(state)
    stored.sha256 = tokens.digest_of(secret)
    state.save(TOKENS, stored.token.id, stored)
    state.changes.directory_changed = True
    return Login(secret=secret)


def _workspace(state: State, request: AdmitPerson) -> str:
    """The one that was asked for, or else the first in which they have a role."""
    every = sorted(state.documents(WORKSPACES), key=lambda name: (name != DEFAULT_WORKSPACE, name))
    for name in [request.workspace] if request.workspace else every:
        person = principals.find(state, name, request.name)
        if person is not None and person.kind != api.PRINCIPAL_KIND_PERSON:
            continue
        invited = person is not None and (person.system_admin or len(person.roles) > len(person.through))
        if invited or groups.known(state, name, request.groups):
            return name
    return ""


def _forget_old_sign_ins(state: State, person: api.Principal) -> None:
    """The audit log keeps them."""
    every = (each.token for each in state.documents(TOKENS).values() if each.token.signed_in)
    theirs = [each for each in every if (each.workspace, each.principal) == (person.workspace, person.name)]
    working = sorted(
        (each for each in theirs if revoking.works(state, each)), key=lambda each: -seconds(each.created_at)
    )
    kept = {each.id for each in working[: _MOST_FOR_A_PERSON - 1]}
    for token in theirs:
        if token.id not in kept:
            state.delete(TOKENS, token.id)


def _refusal(reason: str) -> TaskyardError:
    return TaskyardError(Code.PERMISSION_DENIED, "The person may not sign in", reason=reason)
