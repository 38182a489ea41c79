"""Where the node gets the real credential for a model call."""

import asyncio
import math
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from taskyard_node.agents.logins.grants import Table, grants_in
from taskyard_node.agents.logins.login import Login

_HELPER_SECONDS = 60


class NoKey(Exception):
    """Says why there is no credential, or no newer one."""


@dataclass(frozen=True)
class Key:
    value: str = field(repr=False)
    #: Headers that belong to it, such as the account's id.
    headers: Mapping[str, str] = field(default_factory=dict)


class Credential(Protocol):
    async def current(self) -> Key: ...

    async def replace(self, refused: Key) -> bool:
        """Whether there is now another key to try."""


@dataclass(frozen=True)
class Fixed:
    value: str = field(repr=False)

    async def current(self) -> Key:
        return Key(self.value.strip())

    async def replace(self, refused: Key) -> bool:
        return False


@dataclass(frozen=True)
class FromLogin:
    """Read for each call, so that a running agent follows a renewal or a new login."""

    login: Login
    pick: Callable[[Table], Key]

    async def current(self) -> Key:
        await self.login.renew_what_expires()
        return self._key_in(self.login.read())

    async def replace(self, refused: Key) -> bool:
        if self._key_in(login := self.login.read()) != refused:
            return True
        if not grants_in(login):
            return False
        if cause := await self.login.replace(login):
            raise NoKey(f"the login could not be renewed: {cause}")
        return True

    def _key_in(self, login: Table) -> Key:
        try:
            return self.pick(login)
        except (LookupError, TypeError):
            raise NoKey("the login is gone from its file") from None


class Helper:
    """A command of the operator's that prints a key. It runs as the node's user, away from any task."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], lifetime: float, cwd: str = "~") -> None:
        self._argv, self._env, self._lifetime, self._cwd = argv, env, lifetime, cwd
        self._key, self._ends = Key(""), -math.inf
        self._running = asyncio.Lock()

    async def current(self) -> Key:
        async with self._running:
            if time.monotonic() > self._ends:
                self._key, self._ends = Key(await self._run()), time.monotonic() + self._lifetime
            return self._key

    async def replace(self, refused: Key) -> bool:
        if self._key == refused:
            self._ends = -math.inf
        return await self.current() != refused

    async def _run(self) -> str:
        """What it says on failing is left out, since the task reads the error."""
        try:
            process = await asyncio.create_subprocess_exec(
                *self._argv,
                env=os.environ | dict(self._env),
                cwd=Path(self._cwd).expanduser(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise NoKey(f"the key's helper command cannot start: {error.strerror}") from None
        try:
            said, _ = await asyncio.wait_for(process.communicate(), _HELPER_SECONDS)
        except TimeoutError:
            raise NoKey(f"the key's helper command did not finish in {_HELPER_SECONDS} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        key = said.decode(errors="replace").strip()
        if process.returncode or not (key and key.isascii() and key.isprintable()):
            raise NoKey(f"the key's helper command gave no key, and ended with status {process.returncode}")
        return key
