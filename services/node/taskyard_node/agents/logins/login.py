"""The node's side of a login: it reads the access tokens, and keeps them fresh."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path, PurePath

import structlog

from taskyard.redaction import Redactor
from taskyard_node.agents import files
from taskyard_node.agents.logins import renewer
from taskyard_node.agents.logins.grants import Table, expiry, grants_in, read_json
from taskyard_node.agents.logins.renewer import Renewal
from taskyard_node.task_io.secrets import secrets_in

log = structlog.get_logger()

# Before the last five minutes, in which the operator's own Codex would renew it too, under no lock.
_SECONDS_AHEAD = 360
_MAX_ERROR_LENGTH = 300


@contextmanager
def written(home: Path, login: Table) -> Iterator[None]:
    """Login files in an attempt's home, while its agent runs. Nothing is taken back from them."""
    for name, table in login.items():
        files.write(home, PurePath(name), json.dumps(table))
    try:
        yield
    finally:
        for name in login:
            files.remove(home, PurePath(name))


class Login:
    def __init__(
        self,
        real_files: Mapping[str, Path],
        folder: Path,
        renewal: Callable[[Path], Renewal],
        needed: Callable[[Table], Table] = dict,
        seconds_ahead: float = _SECONDS_AHEAD,
    ) -> None:
        """`real_files` go by their names in a home. `needed` leaves out of one what no task needs."""
        self.files = {name: file.expanduser().absolute() for name, file in real_files.items()}
        self._home, self._renewal, self._needed = folder.absolute() / "renewal", renewal, needed
        self._seconds_ahead = seconds_ahead
        # Tokens that were replaced stay on the list, because they often still work.
        self.secrets: dict[str, None] = {}
        self._tried: dict[str, Table] = {}
        self._renewing: asyncio.Task[str] | None = None

    def read(self) -> Table:
        """The content of each file that has any, by its name."""
        login = {name: read_json(file) for name, file in self.files.items()}
        self.secrets |= dict.fromkeys(secrets_in(login))
        return {name: needed for name, table in login.items() if (needed := self._needed(table))}

    async def replace(self, refused: Table) -> str:
        """Have the login renewed, unless it has changed since. Returns the cause if that fails."""
        if self._renewing:
            await asyncio.shield(self._renewing)
        return await self._renew(grants_in(refused)) if self.read() == refused else ""

    async def renew_what_expires(self) -> None:
        """Try each token once, since a file may hold dead logins. Only a 401 causes another try."""
        if self._renewing:
            await asyncio.shield(self._renewing)
        if due := {at: grant for at, grant in self._expiring().items() if grant != self._tried.get(at)}:
            await self._renew(due)

    def _expiring(self) -> dict[str, Table]:
        soon = time.time() + self._seconds_ahead
        return {place: grant for place, grant in grants_in(self.read()).items() if expiry(grant) < soon}

    async def _renew(self, stale: dict[str, Table]) -> str:
        self._renewing = self._renewing or asyncio.create_task(self._run_renewer(stale))
        return await asyncio.shield(self._renewing)

    async def _run_renewer(self, stale: dict[str, Table]) -> str:
        try:
            job = {"renewal": asdict(self._renewal(self._home)), "home": self._home, "files": self.files}
            # In a thread, because asyncio kills its subprocesses when the node exits.
            ran = await asyncio.to_thread(
                subprocess.run,
                [sys.executable, "-P", "-m", renewer.__name__],
                input=json.dumps(job | {"stale": stale}, default=str),
                capture_output=True,
                text=True,
                start_new_session=True,
            )
            cause = f"the renewer ended with status {ran.returncode}" if ran.returncode else ran.stdout
        except (OSError, ValueError) as error:
            cause = str(error)
        finally:
            self._renewing, self._tried = None, self._expiring()
        cause = Redactor(self.secrets).text(cause.strip())[:_MAX_ERROR_LENGTH]
        if cause:
            log.warning("cannot renew a login", files=list(map(str, self.files.values())), cause=cause)
        return cause
