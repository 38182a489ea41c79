"""Keeps the services running, and stops them in order."""

import asyncio
import signal
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import structlog

from taskyard._support.concurrency import until_first_ends
from taskyard.home import Home
from taskyard_cli.local import node_token
from taskyard_cli.local.children import Children
from taskyard_common.service.running import EXIT_MISCONFIGURED

log = structlog.get_logger()

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 10.0
# A child that has run this long was healthy, and its next restart is a first one again.
_HEALTHY_SECONDS = 30
# Long enough for a node to let its tasks finish, or to checkpoint them and hand them back.
_STOP_SECONDS = 90
_FORCED_SECONDS = 5


class Supervisor:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._stopping = asyncio.Event()
        self._forced = asyncio.Event()
        self._any_exited = asyncio.Event()
        self._status = 0

    async def run(self, meanwhile: Coroutine[Any, Any, None]) -> int:
        """Supervise until a signal or a misconfigured child, and give the exit status."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGCHLD, self._any_exited.set)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                loop.add_signal_handler(number, self._on_signal)

        async def until_stopped() -> None:
            await meanwhile
            await self._stopping.wait()

        try:
            await until_first_ends(self._stopping.wait(), until_stopped(), *map(self._keep, self._children))
        finally:
            self._stopping.set()
            for role in reversed(self._children):
                await self._stop(role)
        return self._status

    def _on_signal(self) -> None:
        if self._stopping.is_set():
            self._forced.set()
            return
        self._stopping.set()
        with suppress(OSError):  # The terminal is gone after a hang-up.
            log.info("stopping", hint="Ctrl-C again to not wait for running tasks")

    async def _exit_of(self, role: str) -> int:
        while (status := self._children[role].poll()) is None:
            await self._any_exited.wait()
            self._any_exited.clear()
        return status

    async def _keep(self, role: str) -> None:
        wait = _FIRST_WAIT
        while True:
            started = time.monotonic()
            status = await self._exit_of(role)
            if status == EXIT_MISCONFIGURED and role == "node" and await node_token.is_refused(Home()):
                if not await node_token.replace(Home()):
                    await self._stopping.wait()
                    return
            elif status == EXIT_MISCONFIGURED:
                self._status = 1
                return
            if time.monotonic() - started > _HEALTHY_SECONDS:
                wait = _FIRST_WAIT
            log.warning("restarting", child=role, exit_status=status, in_seconds=wait)
            await asyncio.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT)
            self._children.start(role)

    async def _stop(self, role: str) -> None:
        child = self._children[role]

        async def force() -> None:
            await self._forced.wait()
            # At a second signal a node hands its tasks back. Sent at once, the two could merge into one.
            await asyncio.sleep(0.2)
            child.terminate()
            await asyncio.sleep(_FORCED_SECONDS)

        child.terminate()
        await until_first_ends(self._exit_of(role), force(), asyncio.sleep(_STOP_SECONDS))
        child.kill()
        await self._exit_of(role)
