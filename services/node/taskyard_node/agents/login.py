"""An executor's one login.

A refresh token works once, so all attempts must use the same file. The CLIs save it by renaming, so they need
its whole folder. The operator's folder also holds conversations and hooks, which no task may touch. Attempts
therefore share a folder that holds only the login, and renewed tokens pass both ways between the two files.
"""

import asyncio
import json
import os
import re
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

import structlog

from taskyard.limits import MIB
from taskyard.redaction import SHORTEST_SECRET
from taskyard_node.agents import files
from taskyard_node.agents.renewals import fingerprints, renewed
from taskyard_node.workdir.files import remove_tree

log = structlog.get_logger()

_SECRET_NAME = re.compile(r"token|key|secret|password|authorization|^access$|^refresh$", re.IGNORECASE)
_SECONDS_BETWEEN_LOOKS = 0.2
_AGREED = PurePath("agreed")


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The values in a table, at any depth, that are named like secrets."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from secrets_in(each, key)
    elif isinstance(value, str) and len(value) >= SHORTEST_SECRET and _SECRET_NAME.search(name):
        points_elsewhere = name == "env_key" or value.startswith(("{env:", "{file:", "/", "http"))
        if not points_elsewhere and not value.isdigit():
            yield value.removeprefix("Bearer ")


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, or is being rewritten."""
    with suppress(OSError):
        return _table(path.read_bytes())
    return {}


class Login:
    def __init__(self, file: Path, in_home: str, folder: Path) -> None:
        """`file` is the operator's, and `folder` is for this login alone."""
        self._file, self._in_home, self._folder = file.expanduser().absolute(), PurePath(in_home), folder
        self._name = PurePath(self._in_home.name)
        self.shared = folder.absolute() / "shared"
        self._users = 0
        self._complaint = ""

    def read(self) -> dict[str, Any]:
        return read_json(self._file)

    def _read_shared(self) -> dict[str, Any]:
        return _table(files.read(self.shared, self._name, MIB))

    @asynccontextmanager
    async def linked(self, home: Path) -> AsyncIterator[None]:
        self.shared.mkdir(parents=True, exist_ok=True)
        if not self._users:
            self._tidy()
        self._look()  # A node that was killed may have left newer tokens.
        # In a container, a file that the CLI has just saved is closed to the node until that CLI exits.
        file = self.shared / self._name
        if not file.exists() or (os.access(file, os.R_OK) and not self._read_shared()):
            files.write(self.shared, self._name, json.dumps(self.read()))
        files.link(home, self._in_home, file)

        async def watch() -> None:
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                self._look(home)

        watching = asyncio.create_task(watch())
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            watching.cancel()
            self._look(home)

    def _tidy(self) -> None:
        """Remove what tasks left. The login stays: it may hold tokens that could not be saved yet."""
        self.shared.chmod(self.shared.stat().st_mode | stat.S_IRWXU)
        for path in self.shared.iterdir():
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                remove_tree(path)
            elif path.name != self._name.name or not stat.S_ISREG(mode) or not mode & stat.S_IRUSR:
                path.unlink()

    def _look(self, home: Path | None = None) -> None:
        try:
            # Some CLIs rename over the link.
            if home and (saved := _table(files.read(home, self._in_home, MIB))):
                files.write(self.shared, self._name, json.dumps(saved))
                files.link(home, self._in_home, self.shared / self._name)
            self._reconcile()
        except OSError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                log.warning("cannot save a renewed login", file=str(self._file), cause=str(error))

    def _reconcile(self) -> None:
        """Where the operator's file changed since they last agreed, it wins. Elsewhere renewals count."""
        if not (current := self.read()):
            return
        shared = self._read_shared()
        agreed = set((files.read(self._folder, _AGREED, MIB) or b"").decode().split())
        if agreed == fingerprints(current) and (not shared or shared == current):
            return
        if (merged := renewed(current, shared, agreed)) != current:
            current, real = merged, self._file.resolve()
            files.write(real.parent, PurePath(real.name), json.dumps(current, indent=2))
        if shared != current:
            files.write(self.shared, self._name, json.dumps(current))
        files.write(self._folder, _AGREED, "\n".join(fingerprints(current)))


def _table(data: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(table := json.loads(data or b""), dict):
            return table
    return {}
