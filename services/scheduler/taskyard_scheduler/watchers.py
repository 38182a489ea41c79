"""Wakes the watches that follow the store. A notification has no data, so a slow watch holds no buffer."""

import asyncio
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

# Another replica's writes notify nobody here, so watches also poll. Any replica may write logs.
_STANDBY_POLL_SECONDS = 0.25
_LEADER_LOG_POLL_SECONDS = 5.0
# The leader writes all else itself, so there a poll is only a safeguard, and can be rare.
_LEADER_POLL_SECONDS = 60.0


class _Log(NamedTuple):
    seq: int


class Subscription:
    def __init__(self, watchers: "Watchers", for_log: bool) -> None:
        self._watchers = watchers
        self._leader_poll = _LEADER_LOG_POLL_SECONDS if for_log else _LEADER_POLL_SECONDS
        self.notified = asyncio.Event()

    async def wait(self) -> None:
        """Return when a subject may have changed since the last wait."""
        with suppress(TimeoutError):
            async with asyncio.timeout(
                self._leader_poll if self._watchers.leading else _STANDBY_POLL_SECONDS
            ):
                await self.notified.wait()
        self.notified.clear()


class Watchers:
    """A subject is a project's name, a task's sequence number, or log_of that number."""

    def __init__(self) -> None:
        self.leading = False
        self._subscriptions: dict[Hashable, set[Subscription]] = {}

    @contextmanager
    def subscribe(self, *subjects: Hashable) -> Iterator[Subscription]:
        subscription = Subscription(self, for_log=any(isinstance(subject, _Log) for subject in subjects))
        for subject in subjects:
            self._subscriptions.setdefault(subject, set()).add(subscription)
        try:
            yield subscription
        finally:
            for subject in subjects:
                self._subscriptions[subject].remove(subscription)
                if not self._subscriptions[subject]:
                    del self._subscriptions[subject]

    def notify(self, subjects: Iterable[Hashable]) -> None:
        if self._subscriptions:
            for subject in subjects:
                for subscription in self._subscriptions.get(subject, ()):
                    subscription.notified.set()

    def set_leading(self, leading: bool) -> None:
        self.leading = leading
        self.notify(self._subscriptions)


def log_of(seq: int) -> Hashable:
    return _Log(seq)
