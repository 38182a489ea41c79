"""Who a token is and what it may do, decided from memory."""

import asyncio
import hashlib
import hmac
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from taskyard.errors import Code, TaskyardError, not_found, quoted
from taskyard.internal.v1.directory_pb2 import Directory, StoredToken
from taskyard.internal.v1.link_pb2 import Caller
from taskyard.times import seconds
from taskyard.v1 import access_service_pb2 as api
from taskyard.v1.project_service_pb2 import Project

Permission: TypeAlias = api.Permission.ValueType
READ, WRITE, APPROVE = api.PERMISSION_READ, api.PERMISSION_WRITE, api.PERMISSION_APPROVE
ADMIN, NODE = api.PERMISSION_ADMIN, api.PERMISSION_NODE

_IMPLIED = {
    READ: {READ},
    WRITE: {READ, WRITE},
    APPROVE: {READ, APPROVE},
    ADMIN: {READ, WRITE, APPROVE, ADMIN},
    NODE: {NODE},
}
_INDEX_BYTES = 8


@dataclass(frozen=True)
class Grant:
    sha256: bytes
    permissions: frozenset[Permission]
    expires_at: float
    caller: Caller

    @classmethod
    def of(cls, stored: StoredToken) -> "Grant":
        token = stored.token
        permissions = frozenset(each for given in token.permissions for each in _IMPLIED.get(given, ()))
        expires_at = seconds(token.expires_at) if token.HasField("expires_at") else float("inf")
        caller = Caller(actor=token.name, projects=token.projects, may_approve=APPROVE in permissions)
        return cls(stored.sha256, permissions, expires_at, caller)


class Access:
    def __init__(self) -> None:
        self._grants: dict[bytes, Grant] = {}
        self._projects: dict[str, Project] = {}
        self._changed = asyncio.Event()
        self.known = False

    def update(self, directory: Directory) -> None:
        self._grants = {stored.sha256[:_INDEX_BYTES]: Grant.of(stored) for stored in directory.tokens}
        self._projects = {project.name: project for project in directory.projects}
        self.known = True
        self._changed.set()
        self._changed = asyncio.Event()

    def authenticate(self, secret: str) -> Grant:
        if not secret:
            raise _unauthenticated(
                "No token was sent: set TASKYARD_TOKEN, or send `authorization: Bearer TOKEN`"
            )
        digest = hashlib.sha256(secret.encode(errors="replace")).digest()
        grant = self._grants.get(digest[:_INDEX_BYTES])
        if grant is None or not hmac.compare_digest(grant.sha256, digest):
            raise _unauthenticated(
                "The token is wrong or revoked: check TASKYARD_TOKEN, or `taskyard token create`"
            )
        if grant.expires_at <= time.time():
            raise _unauthenticated("The token has expired: make another with `taskyard token create`")
        return grant

    def project(self, grant: Grant, name: str) -> Project:
        """The project that a request names, or the token's own."""
        covered = grant.caller.projects
        name = name or (covered[0] if covered else "default")
        if covered and name not in covered:
            raise denied(f"The token does not cover project {quoted(name)}: use one that does")
        if name not in self._projects:
            raise not_found(f"No project {quoted(name)}: see `taskyard project list`")
        return self._projects[name]

    async def watch(self, secret: str) -> None:
        """Raise as soon as the token no longer works."""
        while True:
            remaining = min(self.authenticate(secret).expires_at - time.time(), 3600)
            with suppress(TimeoutError):
                async with asyncio.timeout(remaining):
                    await self._changed.wait()


def _unauthenticated(message: str) -> TaskyardError:
    return TaskyardError(Code.UNAUTHENTICATED, message)


def denied(message: str) -> TaskyardError:
    return TaskyardError(Code.PERMISSION_DENIED, message)
