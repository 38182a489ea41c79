"""Tokens, and the directory of them that gateways admit calls by."""

import hashlib

from taskyard.errors import not_found, quoted
from taskyard.internal.v1.directory_pb2 import Directory, StoredToken
from taskyard.internal.v1.link_pb2 import Caller
from taskyard.times import timestamp
from taskyard.v1 import access_service_pb2 as api
from taskyard_scheduler.core.paging import page
from taskyard_scheduler.core.registry import command
from taskyard_scheduler.core.state import PROJECTS, Kind, State

TOKENS = Kind("token", StoredToken)


def directory(state: State) -> Directory:
    active = (stored for stored in state.shelf(TOKENS).values() if stored.token.is_active)
    return Directory(tokens=active, projects=state.shelf(PROJECTS).values())


def _save(state: State, token: api.Token, secret: str) -> None:
    token.is_active = True
    token.created_at.CopyFrom(timestamp(state.now))
    state.save(TOKENS, token.id, StoredToken(token=token, sha256=hashlib.sha256(secret.encode()).digest()))
    state.changes.directory_changed = True


def install_token(state: State, name: str, permission: api.Permission.ValueType, secret: str) -> None:
    """Accept a token from the settings. A new secret replaces the old; a revoked one stays revoked."""
    stored = state.shelf(TOKENS).get(name)
    if stored is None or stored.sha256 != hashlib.sha256(secret.encode()).digest():
        _save(state, api.Token(id=name, name=name, permissions=[permission]), secret)


@command(api.CreateTokenRequest)
def create(state: State, request: api.CreateTokenRequest, caller: Caller) -> api.CreateTokenResponse:
    id, secret = state.entropy(6).hex(), f"opr_{state.entropy(32).hex()}"
    token = api.Token(
        id=id,
        name=request.name or id,
        permissions=request.permissions,
        projects=[state.project(name).name for name in request.projects],
        expires_at=request.expires_at if request.HasField("expires_at") else None,
    )
    _save(state, token, secret)
    return api.CreateTokenResponse(token=token, secret=secret)


@command(api.ListTokensRequest)
def list_tokens(state: State, request: api.ListTokensRequest, caller: Caller) -> api.ListTokensResponse:
    stored, next_page = page(state.shelf(TOKENS), request)
    return api.ListTokensResponse(tokens=[each.token for each in stored], next_page_token=next_page)


@command(api.RevokeTokenRequest)
def revoke(state: State, request: api.RevokeTokenRequest, caller: Caller) -> api.RevokeTokenResponse:
    stored = state.shelf(TOKENS).get(request.id)
    if stored is None:
        raise not_found(f"No token {quoted(request.id)}: see `taskyard token list`")
    stored.token.is_active = False
    state.save(TOKENS, request.id, stored)
    state.changes.directory_changed = True
    return api.RevokeTokenResponse(token=stored.token)
