"""Ending the sign-ins that the identity provider no longer vouches for, and following people's groups."""

import asyncio
from contextlib import suppress

import structlog

from taskyard.errors import TaskyardError
from taskyard_common.internal.v1.sessions_pb2 import DueRechecks, Recheck, TakeRechecks
from taskyard_common.settings import Settings
from taskyard_gateway.access.provider import Provider
from taskyard_gateway.access.sessions import Sessions

log = structlog.get_logger()


async def recheck_sign_ins(settings: Settings, sessions: Sessions) -> None:
    provider, interval = Provider(settings), settings.oidc_recheck_seconds
    if not provider.is_set:
        await asyncio.Event().wait()

    async def ask(recheck: Recheck) -> None:
        try:
            await sessions.call_leader(await provider.recheck(recheck))
        except TaskyardError as error:  # An outage signs nobody out.
            log.warning("cannot recheck a sign-in", token=recheck.token_id, cause=error.message[:500])

    take = TakeRechecks(interval_seconds=interval)
    while True:
        await asyncio.sleep(interval / 10)
        with suppress(TaskyardError):
            while due := DueRechecks.FromString(await sessions.call_leader(take)).rechecks:
                await asyncio.gather(*map(ask, due))
