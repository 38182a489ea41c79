"""An agent's one login. Each attempt has a home of its own, with a link to the login's single file."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

from taskyard.limits import MIB
from taskyard_node.agents import files

SECRET_NAME = re.compile(r"token|key|secret|password|authorization|^access$|^refresh$", re.IGNORECASE)
_SHORTEST_SECRET = 8
_SECONDS_BETWEEN_LOOKS = 0.25


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The values in a table, at any depth, that are named like secrets."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from secrets_in(each, key)
    elif isinstance(value, str) and len(value) >= _SHORTEST_SECRET and SECRET_NAME.search(name):
        names_a_variable = name == "env_key" or value.startswith(("{env:", "{file:"))
        if not names_a_variable:
            yield value.removeprefix("Bearer ")


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, or is being rewritten."""
    with suppress(OSError), path.open("rb") as file:
        return _table(file.read(16 * MIB))
    return {}


def _table(data: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(table := json.loads(data), dict):
            return table
    return {}


class Login:
    def __init__(self, file: Path, in_home: str, *, writable: bool = True) -> None:
        self.file, self.writable = file.expanduser().resolve(), writable
        self._in_home = PurePath(in_home)

    def exists(self) -> bool:
        return self.file.is_file()

    def read(self) -> dict[str, Any]:
        return read_json(self.file)

    @asynccontextmanager
    async def linked(self, home: Path) -> AsyncIterator[None]:
        files.link(home, self._in_home, self.file)

        async def watch() -> None:
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                self._take_back(home)

        watching = asyncio.create_task(watch())
        try:
            yield
        finally:
            watching.cancel()
            self._take_back(home)

    def _take_back(self, home: Path) -> None:
        """A CLI that saves by renaming replaces the link, and then holds the only valid refresh token."""
        data = files.read(home, self._in_home, MIB) if self.writable else None
        if data and any(secrets_in(_table(data))):
            with suppress(OSError):
                self.file.write_bytes(data)  # In place, because other sandboxes have this inode mounted.
                files.link(home, self._in_home, self.file)
