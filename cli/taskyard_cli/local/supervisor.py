"""Keeps the services running, and stops them in order."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any

import structlog

from taskyard.concurrency import until_first_ends
from taskyard.service import EXIT_MISCONFIGURED

log = structlog.get_logger()

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 10.0
# A child that has run this long was healthy, and its next restart is a first one again.
_HEALTHY_SECONDS = 30
# Long enough for a node to let its tasks finish, or to checkpoint them and hand them back.
_STOP_SECONDS = 90
_HURRIED_SECONDS = 5


class Supervisor:
    def __init__(self, roles: Sequence[str], env: Mapping[str, str]) -> None:
        self._roles = roles
        self._env = env
        self._children: dict[str, asyncio.subprocess.Process] = {}
        self._lifeline, self._held_open = os.pipe()
        self._stopping = asyncio.Event()
        self._hurried = asyncio.Event()
        self._status = 0

    async def run(self, meanwhile: Callable[[], Coroutine[Any, Any, None]]) -> int:
        """Supervise until a signal or a misconfigured child, and give the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal)

        async def until_stopped() -> None:
            await meanwhile()
            await self._stopping.wait()

        try:
            for role in self._roles:
                await self._start(role)
            await until_first_ends(self._stopping.wait(), until_stopped(), *map(self._keep, self._roles))
        finally:
            self._stopping.set()
            await self._stop()
        return self._status

    def _on_signal(self) -> None:
        if self._stopping.is_set():
            self._hurried.set()
            return
        self._stopping.set()
        with suppress(OSError):  # The terminal is gone after a hang-up.
            log.info("stopping", hint="Ctrl-C again to not wait for running tasks")

    async def _start(self, role: str) -> None:
        # -P keeps the working directory, which is usually someone's repository, off the import path.
        argv = [sys.executable, "-P", "-m", "taskyard_cli.local.child", role, str(self._lifeline)]
        self._children[role] = await asyncio.create_subprocess_exec(
            *argv,
            env=self._env,
            stdin=asyncio.subprocess.DEVNULL,
            pass_fds=[self._lifeline],
            start_new_session=True,  # Ctrl-C reaches only this process, which chooses the order.
        )

    async def _keep(self, role: str) -> None:
        wait = _FIRST_WAIT
        while True:
            started = time.monotonic()
            status = await self._children[role].wait()
            if status == EXIT_MISCONFIGURED:
                self._status = 1
                return
            if time.monotonic() - started > _HEALTHY_SECONDS:
                wait = _FIRST_WAIT
            log.warning("restarting", child=role, exit_status=status, in_seconds=wait)
            await asyncio.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT)
            await self._start(role)

    async def _stop(self) -> None:
        for child in reversed(self._children.values()):
            with suppress(ProcessLookupError):
                child.terminate()
                await until_first_ends(child.wait(), self._hurry(child), asyncio.sleep(_STOP_SECONDS))
                child.kill()
            await child.wait()

    async def _hurry(self, child: asyncio.subprocess.Process) -> None:
        await self._hurried.wait()
        # A node's second signal makes it hand its tasks back. Sent at once, the two could merge into one.
        await asyncio.sleep(0.2)
        child.terminate()
        await asyncio.sleep(_HURRIED_SECONDS)
