"""The browsers' sessions that this gateway has seen. The scheduler keeps them all.

Each gets a secret that never leaves this process and stands in the directory for the session's token.
Whatever ends or limits the token then does the same to the session, open streams included.
"""

import asyncio
import hashlib
import secrets
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.message import Message

from taskyard.errors import Code, TaskyardError
from taskyard_common.internal.v1.directory_pb2 import Directory
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.sessions_pb2 import (
    CloseSession,
    FindSessions,
    OpenSession,
    OpenSessions,
    Session,
)
from taskyard_gateway.access.control import Access
from taskyard_gateway.upstream.schedulers import Schedulers

# A session that is closed on another gateway works here for at most this long.
_RECHECK_SECONDS = 2
# Ends a cookie that works only with the key that it was made for.
KEYED = "."


class _Alias(NamedTuple):
    secret: str
    token_sha256: bytes


class Sessions:
    schedulers: Schedulers

    def __init__(self, access: Access) -> None:
        self._access = access
        self._directory = Directory()
        self._aliases: dict[str, _Alias] = {}

    def update(self, directory: Directory) -> None:
        self._directory = directory
        self._publish()

    def _publish(self) -> None:
        directory = Directory()
        directory.CopyFrom(self._directory)
        tokens = {stored.sha256: stored for stored in self._directory.tokens} if self._aliases else {}
        for secret, token_sha256 in self._aliases.values():
            if token_sha256 in tokens:
                alias = directory.tokens.add()
                alias.CopyFrom(tokens[token_sha256])
                alias.sha256 = hashlib.sha256(secret.encode()).digest()
        self._access.update(directory)

    async def open(self, code: str = "", token_id: str = "", page_key: str = "") -> tuple[str, Session]:
        """A new cookie, for a one-time code or for a token that has been authenticated."""
        cookie = secrets.token_urlsafe(32) + KEYED * bool(page_key)
        opened = await self.call_leader(OpenSession(key=_key(cookie + page_key), code=code), token_id)
        return cookie, Session.FromString(opened)

    async def secret_of(self, cookie: str) -> str:
        """What to authenticate with in the cookie's place."""
        key = _key(cookie)
        if key not in self._aliases:
            found = await self._find([key])
            if key not in found.sessions:
                raise signed_out()
            alias = _Alias(secrets.token_urlsafe(32), found.sessions[key].token_sha256)
            self._aliases.setdefault(key, alias)
            self._publish()
        return self._aliases[key].secret

    async def close(self, cookie: str) -> None:
        await self.call_leader(CloseSession(key=_key(cookie)))
        self._forget({_key(cookie)})

    async def revalidate(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            if keys := list(self._aliases):
                with suppress(TaskyardError):
                    self._forget(set(keys) - set((await self._find(keys)).sessions))

    def _forget(self, keys: set[str]) -> None:
        if [key for key in keys if self._aliases.pop(key, None)]:
            self._publish()

    async def _find(self, keys: list[str]) -> OpenSessions:
        return OpenSessions.FromString(await self.call_leader(FindSessions(keys=keys)))

    async def call_leader(self, command: Message, token_id: str = "") -> bytes:
        link = await self.schedulers.leader()
        return await link.call(
            command.DESCRIPTOR.full_name, command.SerializeToString(), Caller(token_id=token_id)
        )


def _key(cookie: str) -> str:
    return hashlib.sha256(cookie.encode()).hexdigest()


def signed_out() -> TaskyardError:
    message = "The session has ended: sign in again with a token, or with a link from `taskyard console`"
    return TaskyardError(Code.UNAUTHENTICATED, message, reason="SIGNED_OUT")
