"""A bridge relays other people's words, so it never acts with the token of an installation's admin."""

import asyncio
import fcntl
import os

from taskyard import AsyncClient
from taskyard._support.durable import write_private
from taskyard.errors import Code, TaskyardError
from taskyard.home import Home
from taskyard.v1.access_service_pb2 import PERMISSION_WRITE, CreateTokenRequest, GetIdentityRequest


def bridge_token(home: Home) -> str | None:
    """The one that an installation's own bridges share. None where the user has chosen a token."""
    is_chosen = os.environ.get("TASKYARD_TOKEN") or "token" in home.config
    if is_chosen or not (home.secrets / "link_token").exists():
        return None
    with (home.path / "bridge_token.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # `up` starts its bridges together.
        return asyncio.run(_kept_or_new(home))


async def _kept_or_new(home: Home) -> str:
    if (kept := str(home.get("bridge_token", ""))) and await _works(home, kept):
        return kept
    request = CreateTokenRequest(name="bridge", permissions=[PERMISSION_WRITE], all_workspaces=True)
    async with AsyncClient(home=home) as admin:
        secret: str = (await admin.call(request)).secret
    write_private(home.secrets / "bridge_token", secret + "\n")
    return secret


async def _works(home: Home, token: str) -> bool:
    try:
        async with AsyncClient(token=token, home=home) as client:
            await client.call(GetIdentityRequest())
    except TaskyardError as error:
        if error.code is not Code.UNAUTHENTICATED:
            raise
        return False
    return True
