"""Wakes those who follow the store. It carries no data, so a slow watcher costs nobody else anything."""

import asyncio
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

# Another replica's writes ring no bell here, so watchers also look by themselves.
_STANDBY_POLL_SECONDS = 0.25
_LEADER_LOG_POLL_SECONDS = 5.0
# All else is the leader's own writing, and a thousand waits should not cost it hundreds of reads a second.
_LEADER_POLL_SECONDS = 60.0


class _Log(NamedTuple):
    seq: int


class Bell:
    def __init__(self, watchers: "Watchers", for_log: bool) -> None:
        self._watchers = watchers
        self._leader_poll = _LEADER_LOG_POLL_SECONDS if for_log else _LEADER_POLL_SECONDS
        self.rung = asyncio.Event()

    async def wait(self) -> None:
        """Until there may be news since the last wait."""
        with suppress(TimeoutError):
            async with asyncio.timeout(
                self._leader_poll if self._watchers.leading else _STANDBY_POLL_SECONDS
            ):
                await self.rung.wait()
        self.rung.clear()


class Watchers:
    """A subject is a project's name, a task's sequence number, or log_of that number."""

    def __init__(self) -> None:
        self.leading = False
        self._bells: dict[Hashable, set[Bell]] = {}

    @contextmanager
    def bell(self, *subjects: Hashable) -> Iterator[Bell]:
        bell = Bell(self, for_log=any(isinstance(subject, _Log) for subject in subjects))
        for subject in subjects:
            self._bells.setdefault(subject, set()).add(bell)
        try:
            yield bell
        finally:
            for subject in subjects:
                self._bells[subject].remove(bell)
                if not self._bells[subject]:
                    del self._bells[subject]

    def ring(self, subjects: Iterable[Hashable]) -> None:
        if self._bells:
            for subject in subjects:
                for bell in self._bells.get(subject, ()):
                    bell.rung.set()

    def set_leading(self, leading: bool) -> None:
        self.leading = leading
        self.ring(self._bells)


def log_of(seq: int) -> Hashable:
    return _Log(seq)
