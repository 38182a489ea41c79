"""Gives the node of `up` a new token once its own has been revoked."""

import os

import structlog

from taskyard import AsyncClient
from taskyard._support.durable import write_private
from taskyard.errors import Code, TaskyardError
from taskyard.home import Home
from taskyard.v1.access_service_pb2 import PERMISSION_NODE, CreateTokenRequest, GetIdentityRequest

log = structlog.get_logger()

_PATIENCE_SECONDS = 10


async def is_refused(home: Home) -> bool:
    try:
        async with AsyncClient(
            token=home.get("node_token"), home=home, retry_for=_PATIENCE_SECONDS
        ) as client:
            await client.call(GetIdentityRequest())
    except TaskyardError as error:
        return error.code is Code.UNAUTHENTICATED
    return False


async def replace(home: Home) -> bool:
    """Other machines that shared the old token stay locked out, as whoever revoked it meant."""
    if os.environ.get("TASKYARD_NODE_TOKEN") or "node_token" in home.config:
        log.error("no node", cause="Its token is revoked: set node_token to another, and start `up` again")
        return False
    request = CreateTokenRequest(name="node of up", permissions=[PERMISSION_NODE], all_workspaces=True)
    try:
        async with AsyncClient(home=home, retry_for=_PATIENCE_SECONDS) as client:
            secret = (await client.call(request)).secret
    except TaskyardError as error:
        file = home.secrets / "node_token"
        log.error(
            "no node",
            cause=f"Its token is revoked: put another in {file}, and start `up` again",
            error=error.message,
        )
        return False
    write_private(home.secrets / "node_token", secret + "\n")
    log.warning("node token replaced", cause="The one before was revoked")
    return True
