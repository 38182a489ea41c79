"""Who a token is and what it may do, decided from memory."""

import asyncio
import hashlib
import hmac
import time
from collections.abc import Callable
from contextlib import suppress

from taskyard.errors import Code, TaskyardError, denied, not_found, quoted, unavailable
from taskyard.v1.access_service_pb2 import Principal
from taskyard.v1.project_service_pb2 import Project
from taskyard_common.internal.v1.directory_pb2 import Directory, StoredToken
from taskyard_gateway.access.grants import NODE, Grant, grant_of
from taskyard_gateway.access.meter import Meter

_INDEX_BYTES = 8


class Access:
    def __init__(self, rate_limit: float) -> None:
        self._rate_limit = rate_limit
        self._tokens: dict[bytes, StoredToken] = {}
        self._projects: dict[str, Project] = {}
        self._principals: dict[tuple[str, str], Principal] = {}
        # Computed at a token's first call after each change to the directory.
        self._grants: dict[bytes, tuple[bytes, Grant]] = {}
        self._meters: dict[str, Meter] = {}
        self._changed = asyncio.Event()
        self.known = False

    def update(self, directory: Directory) -> None:
        self._tokens = {stored.sha256[:_INDEX_BYTES]: stored for stored in directory.tokens}
        self._projects = {project.name: project for project in directory.projects}
        self._principals = {(each.workspace, each.name): each for each in directory.principals}
        self._grants = {}
        active = {stored.token.id for stored in directory.tokens}
        self._meters = {id: meter for id, meter in self._meters.items() if id in active}
        self.known = True
        self._changed.set()
        self._changed = asyncio.Event()

    def authenticate(self, secret: str) -> Grant:
        if not secret:
            raise _unauthenticated(
                "No token was sent: set TASKYARD_TOKEN, or send `authorization: Bearer TOKEN`"
            )
        digest = hashlib.sha256(secret.encode(errors="replace")).digest()
        expected, grant = self._grants.get(digest[:_INDEX_BYTES]) or self._resolve(digest)
        if not hmac.compare_digest(expected, digest):
            raise _wrong_token()
        if grant.expires_at <= time.time():
            renewal = "`taskyard login`" if grant.token.signed_in else "`taskyard token create`"
            raise _unauthenticated(f"The token has expired: make another with {renewal}")
        return grant

    def _resolve(self, digest: bytes) -> tuple[bytes, Grant]:
        stored, principal = self._tokens.get(digest[:_INDEX_BYTES]), None
        if stored is None:
            raise _wrong_token()
        if name := stored.token.principal:
            principal = self._principals[stored.token.workspace, name]
            if not principal.is_active:
                raise _unauthenticated("The token's holder is suspended: ask a system admin")
        grant = grant_of(stored, principal, self._projects.values())
        found = self._grants[digest[:_INDEX_BYTES]] = (stored.sha256, grant)
        return found

    def count_call(self, grant: Grant) -> bool:
        """Apply the rate limit. True if the scheduler should now be told that the token is in use."""
        now, id = time.monotonic(), grant.token.id
        meter = self._meters.get(id)
        if meter is None:
            meter = self._meters[id] = Meter(self._rate_limit, now)
        # A whole fleet may share a node token, and a refused heartbeat would cost running work.
        if self._rate_limit and NODE not in grant.permissions:
            meter.spend(now)
        return meter.take_report(now)

    def project(self, grant: Grant, name: str) -> Project:
        """The project that a request names, or the token's own."""
        name = name or grant.home_project
        if name in grant.by_project:
            return self._projects[name]
        if grant.by_project and not grant.caller.projects:
            raise not_found(f"No project {quoted(name)}: see `taskyard project list`")
        # The same words whether or not it exists, since it may be another tenant's.
        raise denied(f"The token does not cover project {quoted(name)}: see `taskyard project list`")

    async def watch(self, secret: str, check: Callable[[Grant], object] | None = None) -> None:
        """Raise once the token stops working or fails `check`. With no check, once it loses a permission."""
        first = grant = self.authenticate(secret)
        while True:
            if check is not None:
                check(grant)
            elif grant is not first and _must_reconnect(first, grant):
                raise unavailable("What the token may do has changed: call again")
            with suppress(TimeoutError):
                async with asyncio.timeout(min(grant.expires_at - time.time(), 3600)):
                    await self._changed.wait()
            grant = self.authenticate(secret)


def _must_reconnect(before: Grant, now: Grant) -> bool:
    if NODE in before.permissions:  # It registers again, for its workspace's new projects.
        return before.caller.projects != now.caller.projects
    return any(not held <= now.by_project.get(name, frozenset()) for name, held in before.by_project.items())


def _wrong_token() -> TaskyardError:
    return _unauthenticated("The token is wrong or revoked: check TASKYARD_TOKEN, or `taskyard token create`")


def _unauthenticated(message: str) -> TaskyardError:
    return TaskyardError(Code.UNAUTHENTICATED, message)
