"""Invitations to nodes. Each is a token that can do one thing, once: be traded for a node's token."""

from taskyard._support.times import seconds, timestamp
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import access_service_pb2 as access
from taskyard.v1 import join_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access import revoking, tokens
from taskyard_scheduler.core.features.access.principals import TOKENS, count_change
from taskyard_scheduler.core.model.state import State


def invite(state: State, request: api.InviteNodeRequest, caller: Caller) -> api.InviteNodeResponse:
    """The answer's code is the bare secret, which the gateway packs with what only it knows."""
    own, ends = tokens.own_token(state, caller), state.now + seconds(request.life)
    # The call's caller is narrowed to its project, so a token that lists projects invites for that one.
    whole = not request.only_project and not own.projects and (caller.system_admin or not own.principal)
    asked = access.CreateTokenRequest(
        name="invitation",
        permissions=[access.PERMISSION_JOIN],
        projects=[] if whole else [request.project],
        workspace=state.project(request.project).stored.workspace,
        expires_at=timestamp(min(ends, seconds(own.expires_at) or ends)),
    )
    made = tokens.create(state, asked, caller)
    for stored in list(state.documents(TOKENS).values()):
        if access.PERMISSION_JOIN in stored.token.permissions and not revoking.works(state, stored.token):
            state.delete(TOKENS, stored.token.id)
    return api.InviteNodeResponse(code=made.secret, expires_at=made.token.expires_at, token_id=made.token.id)


def join(state: State, request: api.JoinNodeRequest, caller: Caller) -> api.JoinNodeResponse:
    every = state.documents(TOKENS)
    if caller.token_id not in every or not revoking.works(state, invitation := every[caller.token_id].token):
        raise TaskyardError(Code.UNAUTHENTICATED, "The invitation has been used")
    token = access.Token(
        id=state.entropy(6).hex(),
        name=request.name,
        permissions=[access.PERMISSION_NODE],
        projects=invitation.projects,
        workspace=invitation.workspace,
    )
    maker = every.get(invitation.made_with)
    if maker is not None and maker.token.HasField("expires_at") and not maker.token.signed_in:
        token.expires_at.CopyFrom(maker.token.expires_at)
    state.delete(TOKENS, invitation.id)
    count_change(state)
    secret = tokens.new_secret(state)
    tokens.save(
        state, token, secret, False, Caller(actor=invitation.created_by, token_id=invitation.made_with)
    )
    return api.JoinNodeResponse(secret=secret)
