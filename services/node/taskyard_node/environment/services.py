"""A repository's services, such as a database, beside an agent or its checks."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from taskyard._support.limits import MIB
from taskyard.v1.task_pb2 import CheckRun
from taskyard_common.colours import uncoloured
from taskyard_node.contract import Access, Confinement, Process
from taskyard_node.environment.commands import TAIL_LENGTH, AttemptContext, shell
from taskyard_node.environment.rules import Service
from taskyard_node.storage.folders import discard, in_thread, try_lock
from taskyard_node.task_io.pipes import Tail, communicate, describe_exit

LOG_LENGTH = MIB
# The wrapper outlives the command, or a server that went into the background would be ended with it.
_WRAPPER = '/bin/sh -c "$1" 2>&1 </dev/null; echo $? >&2; while sleep 3600; do :; done'
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_SECONDS_TO_BIND = 5


class Services:
    """One attempt's services. `logs` holds the tail of each one's output, across restarts."""

    def __init__(self, attempt: AttemptContext, services: Mapping[str, Service]) -> None:
        self._attempt, self._services = attempt, services
        self.logs: dict[str, Tail] = {}
        #: What has gone wrong with them, until someone takes it to tell the agent.
        self.news: list[str] = []
        # What their first start added to a HOME and its TMPDIR.
        self._data: dict[Path, set[Path]] = {}

    def __bool__(self) -> bool:
        return bool(self._services)

    @asynccontextmanager
    async def running(
        self, confinement: Confinement, access: Access, env: Mapping[str, str], suffix: str = ""
    ) -> AsyncIterator[CheckRun | None]:
        """Starts each once the one before is ready. Returns the failure of one that never was."""
        if data := self._data.get(access.tmp):
            async with self._start(confinement, access, env, suffix) as failure:
                if not failure:
                    yield None
                    return
            for path in data:  # A command such as initdb refuses a folder that it has made before.
                await in_thread(discard, path)
        before = {*access.tmp.iterdir(), *access.home.iterdir()}
        async with self._start(confinement, access, env, suffix) as failure:
            self._data[access.tmp] = {*access.tmp.iterdir(), *access.home.iterdir()} - before
            yield failure

    @asynccontextmanager
    async def _start(
        self, confinement: Confinement, access: Access, env: Mapping[str, str], suffix: str
    ) -> AsyncIterator[CheckRun | None]:
        async with AsyncExitStack() as stack:
            for name, service in self._services.items():
                self._attempt.notice(f"Starting the service {name}: {service.run}")
                argv = [*shell(_WRAPPER), "sh", service.run]
                log = self.logs.setdefault(name + suffix, Tail(LOG_LENGTH))
                watched = _Watched(self._attempt, name, log, self.news)
                # Outside the sandbox another program may have the port, and answer in the service's place.
                is_doubtful = not access.mount_points and await watched.seems_ready(confinement, service, env)
                process = await stack.enter_async_context(confinement.spawn(argv, env=env))
                stack.callback(asyncio.create_task(watched.follow(process)).cancel)
                if is_doubtful:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(watched.ended.wait(), _SECONDS_TO_BIND)
                if failure := await watched.until_ready(confinement, service, env):
                    yield failure
                    return
            yield None


class _Watched:
    def __init__(self, attempt: AttemptContext, name: str, log: Tail, news: list[str]) -> None:
        self._attempt, self._name, self._log, self._news = attempt, name, log, news
        self._output = attempt.secrets.redactor.stream()
        self._status: int | None = None
        self._is_up = False
        self.ended = asyncio.Event()

    async def seems_ready(self, confinement: Confinement, service: Service, env: Mapping[str, str]) -> bool:
        return bool(service.ready and await self._passes(confinement, service.ready, env, Tail(1), 0))

    async def follow(self, process: Process) -> None:
        async def keep(text: str) -> None:
            self._log.add(self._output.feed(text))

        async def ended(text: str) -> None:
            if text.strip().isdecimal():
                await asyncio.sleep(0)  # Its last output may still be on the other stream.
                self._end(int(text))

        try:
            self._end(await communicate(process, "", keep, ended))
        finally:
            self._log.add(self._output.flush())

    async def until_ready(
        self, confinement: Confinement, service: Service, env: Mapping[str, str]
    ) -> CheckRun | None:
        deadline, pause = self._attempt.elapsed() + service.ready_seconds, _FIRST_PAUSE
        said = Tail(TAIL_LENGTH // 4)
        while service.ready and not await self._passes(confinement, service.ready, env, said, deadline):
            if self._status:
                return self._failure(self._status, "")
            if self._attempt.elapsed() > deadline:
                why = f"`{service.ready}` did not pass in {service.ready_seconds:g} s (ready_seconds)"
                return self._failure(1, f"\n{why}: {self._attempt.secrets.redactor.text(said.text)}")
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        if self._status:
            return self._failure(self._status, "")
        self._is_up = True
        return None

    async def _passes(
        self, confinement: Confinement, command: str, env: Mapping[str, str], said: Tail, deadline: float
    ) -> bool:
        async def keep(text: str) -> None:
            said.add(text)

        said.text = ""
        try:
            async with (
                asyncio.timeout(max(1, deadline - self._attempt.elapsed())),
                confinement.spawn(shell(command), env=env) as process,
            ):
                return await communicate(process, "", keep, keep) == 0
        except TimeoutError:
            return False

    def _end(self, status: int) -> None:
        if self._status is None and self._is_up:
            self._log.add(self._output.flush())
            self._news.append(news := self._log.after(f"The service {self._name} {describe_exit(status)}"))
            self._attempt.note(news)
        self._status = self._status or status
        self.ended.set()

    def _failure(self, status: int, why: str) -> CheckRun:
        self._log.add(self._output.flush())
        output = self._attempt.secrets.redactor.text(uncoloured(self._log.text))
        tail = (output.rstrip() + why).strip()[-TAIL_LENGTH:]
        return CheckRun(command=f"service {self._name}", exit_code=status, output_tail=tail)


class Ports:
    """Outside the sandbox all tasks have the same loopback, so those with services take turns."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()

    @asynccontextmanager
    async def held(self, attempt: AttemptContext) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            # This user's other nodes on the machine have it too.
            lock = os.open(Path("/tmp", f"taskyard-{os.getuid()}.ports"), os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stack.callback(os.close, lock)
            if self._queue.locked():
                attempt.notice("Waiting for another task with services to end")
            async with attempt.waiting():
                await stack.enter_async_context(self._queue)
                while not try_lock(lock):
                    await asyncio.sleep(_LONGEST_PAUSE)
            yield
