"""Whether the node is fit for work, and its way back when it is not."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NoReturn

import structlog

from taskyard_node.limits import room
from taskyard_node.limits.room import Resource, Room

log = structlog.get_logger()

_PROBE_SECONDS = 2
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 30, 600
# A fault ends only with this much more than the reserve, so that it does not come and go.
_MARGIN = 1.25


class Health:
    """`isolation_problem` runs a trial process. `announce` is told of each change of `fault`."""

    def __init__(
        self,
        folder: Path,
        isolation_problem: Callable[[], Awaitable[str | None]],
        announce: Callable[[str], None],
    ) -> None:
        self.fault = ""
        self._folder, self._isolation_problem, self._announce = folder, isolation_problem, announce
        self._short: dict[Resource, str] = {}
        self._broken = self._resting = self._crowded = ""
        self._rest_seconds, self._rest_until, self._enough = _FIRST_REST_SECONDS, 0.0, 0
        self._probing = asyncio.Lock()

    def take(self, rooms: Iterable[Room]) -> None:
        for each in rooms:
            if each.is_short:
                self._short.setdefault(each.resource, f"It is short of {each}")
            elif each.free >= _MARGIN * each.reserve:
                self._short.pop(each.resource, None)
            if each.resource == "disk" and (each.free >= self._enough or time.monotonic() > self._rest_until):
                self._resting = ""
        self._update()

    def rest(self, reason: str, had: Room) -> None:
        """After a write that did not fit in what the disk `had`: wait for more, or for longer each time."""
        if not self._resting:
            self._resting, self._enough = reason, had.free + had.reserve
            self._rest_until = time.monotonic() + self._rest_seconds
            self._rest_seconds = min(4 * self._rest_seconds, _LONGEST_REST_SECONDS)
            self.take(room.disk(self._folder))

    def crowded(self, reason: str) -> None:
        """An empty reason ends it."""
        self._crowded = reason
        self._update()

    def worked(self) -> None:
        self._rest_seconds = _FIRST_REST_SECONDS

    async def probe(self, *, with_process: bool) -> str:
        """Try what every attempt needs. Returns what is broken."""
        async with self._probing:
            with_process |= bool(self._broken)
            try:
                await asyncio.to_thread(self._write)
                self._broken = (await self._isolation_problem() or "") if with_process else ""
            except OSError as error:
                self._broken = f"It cannot write to {self._folder} ({error.strerror})"
            self._update()
            return self._broken

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            if self._broken:
                await self.probe(with_process=True)

    def _write(self) -> None:
        with tempfile.TemporaryFile(dir=self._folder, buffering=0) as file:
            file.write(bytes(4096))

    def _update(self) -> None:
        fault = next(iter(self._short.values()), "") or self._broken or self._resting or self._crowded
        if fault != self.fault:
            self.fault = fault
            self._announce(fault)
            if fault:
                log.warning("taking no work", cause=fault)
            else:
                log.info("taking work again")
