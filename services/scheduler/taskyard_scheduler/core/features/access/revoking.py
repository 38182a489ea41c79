"""Ending tokens, with the tokens that they made, and never the last way in."""

from collections import defaultdict
from collections.abc import Container

from taskyard._support.times import seconds
from taskyard.errors import denied, failed_precondition, not_found, quoted
from taskyard.v1 import access_service_pb2 as api
from taskyard_common.internal.v1.directory_pb2 import StoredToken
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access import principals, tokens
from taskyard_scheduler.core.features.access.principals import TOKENS
from taskyard_scheduler.core.model.state import State


def revoke(state: State, request: api.RevokeTokenRequest, caller: Caller) -> api.RevokeTokenResponse:
    managed = tokens.managed(state, caller)
    stored = managed.get(request.id)
    if stored is None:
        raise not_found(f"No token {quoted(request.id)} that you manage: see `taskyard token list`")
    if request.id != caller.token_id and tokens.outranks(state, stored.token, caller):
        raise denied(f"{stored.token.principal} is an owner: ask an owner to revoke their token")
    made = revocable(state, caller, made_with(state, stored.token))
    end(state, caller, [stored, *(made if request.with_made else ())])
    return api.RevokeTokenResponse(token=stored.token, tokens_made=[each.token for each in made])


def revocable(state: State, caller: Caller, found: list[StoredToken]) -> list[StoredToken]:
    managed = tokens.managed(state, caller).keys() - {caller.token_id}
    return [
        each for each in found if each.token.id in managed and not tokens.outranks(state, each.token, caller)
    ]


def end(state: State, caller: Caller, found: list[StoredToken]) -> None:
    ending = [each for each in found if each.token.is_active]
    keep_a_system_admin(state, {each.token.id for each in ending})
    for each in ending:
        principals.revoke(state, each)
        tokens.audit_token(state, caller, "token.revoke", each.token)


def made_with(state: State, *firsts: api.Token) -> list[StoredToken]:
    """The working tokens that descend from these, also through tokens that no longer work."""
    children = defaultdict(list)
    for each in state.documents(TOKENS).values():
        # Release 0.1.0 kept only the maker's name.
        children[each.token.made_with or f"by {each.token.created_by}"].append(each)
    found, makers, own = [], list(firsts), {each.id for each in firsts}
    while makers:
        maker = makers.pop()
        for each in children.pop(maker.id, []) + children.pop(f"by {maker.principal or maker.name}", []):
            if each.token.id not in own and not each.token.signed_in:
                makers.append(each.token)
                found.append(each)
    return [each for each in found if works(state, each.token)]


def works(state: State, token: api.Token) -> bool:
    return token.is_active and not (token.HasField("expires_at") and seconds(token.expires_at) <= state.now)


def keep_a_system_admin(state: State, ending: Container[str]) -> None:
    """Refuse to end all the tokens that manage the installation. A sign-in soon ends, so it is not one."""
    admins = [each.token for each in state.documents(TOKENS).values() if _is_system_admin(state, each.token)]
    if admins and all(each.id in ending for each in admins):
        raise failed_precondition(
            "That would end the last system admin's token, and lock everyone out: "
            "first make another admin token for all workspaces"
        )


def _is_system_admin(state: State, token: api.Token) -> bool:
    if not token.all_workspaces or token.projects or api.PERMISSION_ADMIN not in token.permissions:
        return False
    holder = principals.find(state, token.workspace, token.principal)
    acts = not token.principal or (holder is not None and holder.is_active and holder.system_admin)
    return acts and works(state, token) and not token.signed_in
