"""A node's way of running processes, and each attempt's share of it."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from pathlib import Path

from taskyard.errors import invalid, quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_SETUP_FAILED
from taskyard_node.contract import Access, AttemptFailed, Confinement, Layer, Process
from taskyard_node.limits.gauge import Gauge, local_gauge
from taskyard_node.limits.meter import Meter
from taskyard_node.machine import mirrors
from taskyard_node.machine.mirrors.home import write_settings
from taskyard_node.sandbox import supervisor, variables
from taskyard_node.sandbox.bubblewrap.launcher import Bubblewrap
from taskyard_node.sandbox.bubblewrap.namespaces import Namespaces
from taskyard_node.sandbox.container import Container
from taskyard_node.sandbox.host import Host
from taskyard_node.sandbox.network.egress import loopback_proxy, once_each
from taskyard_node.sandbox.network.logins import MirrorLogins
from taskyard_node.sandbox.process import Launcher, SupervisedProcess, SupervisorLost
from taskyard_node.storage.folders import in_thread, remove_tree

FIXED_ROOT = Path("/taskyard")

# Its arguments are the files that must be unreadable. It prints what is wrong.
_PROBE = """
for file; do
    if [ -f "$file" ] && (: < "$file"); then
        echo "Tasks can read $file: make it private to the node's user (chmod 600)"; exit
    fi
done
folder=${PWD%/*}
while [ -n "$folder" ]; do
    if [ -w "$folder" ] && [ ! -k "$folder" ]; then
        echo "Tasks can write $folder, and so replace the node's state: let only the node's user write it"
        exit
    fi
    folder=${folder%/*}
done
(: > probe) || echo "Tasks cannot write their folders under ${PWD%/*}: check its group and permissions"
"""


class Isolation:
    """`hidden` names what no task may see. `runner_socket` is for the container mode."""

    def __init__(
        self, mode: str, state_dir: Path, hidden: Sequence[Path] = (), runner_socket: Path | None = None
    ) -> None:
        self.mode = mode
        self._state_dir = state_dir.resolve()
        self._hidden = hidden
        self._host = Host(self._state_dir)
        self._open: Callable[[Access, MirrorLogins | None], AbstractAsyncContextManager[Launcher]]
        self._sweep = self._host.sweep
        self.namespaces = Namespaces()
        self._container: Container | None = None
        self._has_overlays: asyncio.Task[bool] | None = None
        self._tmp, self._tmp_prefix = self._state_dir / "tmp", ""
        if mode == "sandbox":
            self._open = Bubblewrap(self._state_dir, hidden, self.namespaces).open
        elif mode == "container":
            container = self._container = Container(self._state_dir, runner_socket)
            self._open, self._sweep = lambda *_: nullcontext(container.launch), container.sweep
        elif mode == "host":
            self._open = lambda *_: nullcontext(self._host.launch)
            self._tmp = Path("/tmp")
            self._tmp_prefix = f"ty{hashlib.sha256(bytes(self._state_dir)).hexdigest()[:6]}-"
        else:
            raise invalid(f'{quoted(mode)} is no kind of isolation: use "sandbox", "container" or "host"')

    @property
    def secrets(self) -> list[str]:
        """The mirrors' passwords, as they are now."""
        return list(mirrors.current().secrets)

    def gauge(self) -> Gauge:
        return self._container.read_gauge if self._container else local_gauge(self.mode == "sandbox")

    async def problem(self) -> str | None:
        """Why this mode cannot work here, with the remedy. It runs one small process to find out."""
        if self.mode == "host":
            return None
        try:
            self._state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="probe-", dir=self._state_dir) as name:
                return await self._probe(Path(name))
        except AttemptFailed as error:
            return str(error)
        except OSError as error:
            return f"Cannot use {error.filename or self._state_dir} ({error.strerror}): check its permissions"

    async def sweep(self) -> None:
        """Call at start. Ends what a crashed node left, where its supervisors were killed along with it."""
        await self._sweep()
        for left in self._tmp.glob(f"{self._tmp_prefix}*"):
            if not left.is_symlink():
                await in_thread(remove_tree, left)

    def stable_paths(self, folders: Mapping[str, Path]) -> dict[Path, Path]:
        """For Access.mount_points: each folder under its name, at a path that is the same for every task."""
        return {path: FIXED_ROOT / name for name, path in folders.items()} if self.mode == "sandbox" else {}

    @asynccontextmanager
    async def temporary_folder(self) -> AsyncIterator[Path]:
        """For TMPDIR. Tasks know it by a short path, since that of a Unix socket has 107 bytes at most."""
        self._tmp.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self._tmp, prefix=self._tmp_prefix))
        try:
            yield folder
        finally:
            await in_thread(remove_tree, folder)

    async def has_overlays(self) -> bool:
        """Whether Access.layers work here. It runs one small process to find out, once."""
        self._has_overlays = self._has_overlays or asyncio.create_task(self._try_overlay())
        return await asyncio.shield(self._has_overlays)

    def share(self, folder: Path) -> bool:
        """Give a folder now the rights that its first process would. Whether this mode needs that."""
        return self._container is not None and self._container.share(folder)

    @asynccontextmanager
    async def confine(self, access: Access, meter: Meter | None = None) -> AsyncIterator[Confinement]:
        try:
            async with AsyncExitStack() as opening:
                access, logins = await self._complete(access, opening)
                launch = await opening.enter_async_context(self._open(access, logins))
                stack = opening.pop_all()
        except SupervisorLost as error:
            raise AttemptFailed(FAILURE_CODE_SETUP_FAILED, str(error)) from None
        confinement = _Confinement(self.mode, launch, access, meter)
        stack.push_async_callback(confinement.close)
        try:
            yield confinement
        finally:
            await _shielded(stack)

    async def _complete(self, access: Access, stack: AsyncExitStack) -> tuple[Access, MirrorLogins | None]:
        """Add what comes from the operator's shell."""
        found, logins = mirrors.current(), None
        write_settings(access.home, found.files)
        env = {**variables.inherited(), **found.env, **variables.folders(access), **access.env}
        readable = [*access.readable, *found.readable]
        if access.is_setup and found.logins:
            readable.append(folder := await stack.enter_async_context(self.temporary_folder()))
            logins = await asyncio.to_thread(MirrorLogins, found, folder, env)
            env |= logins.env
        hosts, tell = [*access.allow_hosts, *found.hosts], once_each(access.on_refused)
        gate = None if self.mode == "host" else access.gate
        access = replace(access, env=env, readable=readable, allow_hosts=hosts, on_refused=tell, gate=gate)
        if self.mode != "sandbox" and (logins or gate):
            access = replace(
                access, env=env | await stack.enter_async_context(loopback_proxy(access, logins))
            )
        return access, logins

    async def _try_overlay(self) -> bool:
        if self.mode != "sandbox":
            return False
        async with self.temporary_folder() as folder:
            lower, upper = folder / "lower", folder / "upper"
            upper.mkdir()
            (lower / "folder").mkdir(parents=True)
            (lower / "file").touch()
            access = Access(upper, upper, upper, layers=[Layer(lower, upper, folder)], is_probe=True)
            trial = ["/bin/sh", "-c", "test -f file && echo >> file && rmdir folder && mkdir folder"]
            with suppress(AttemptFailed):
                async with self.confine(access) as confinement, confinement.spawn(trial) as process:
                    return await process.wait() == 0
        return False

    async def _probe(self, folder: Path) -> str | None:
        hidden = [path.absolute() for path in self._hidden]
        secrets = [file for path in hidden for file in (path, *path.glob("secrets/*"))]
        async with (
            self.confine(Access(folder, folder, folder, is_probe=True)) as confinement,
            confinement.spawn(["/bin/sh", "-c", _PROBE, "sh", *map(str, secrets)]) as process,
        ):
            finding = (await process.stdout.read()).decode(errors="replace").strip()
            if status := await process.wait():
                return f"A trial process ended with status {status}: check that /bin/sh works for tasks"
        return finding or None


class _Confinement:
    def __init__(self, isolation: str, launch: Launcher, access: Access, meter: Meter | None) -> None:
        self._meter = meter
        self.isolation = isolation
        self._launch = launch
        self._access = access
        self._processes: set[SupervisedProcess] = set()
        self._running = asyncio.Event()
        self._running.set()

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        readable: Sequence[Path] = (),
        writable: Sequence[Path] = (),
        programs: Sequence[Path] = (),
    ) -> AsyncIterator[Process]:
        env = {**self._access.env, **(env or {})}
        env["PATH"] = os.pathsep.join(
            dict.fromkeys([*self._access.first_on_path, *env["PATH"].split(os.pathsep)])
        )
        access = replace(
            self._access,
            env=env,
            readable=[*self._access.readable, *readable],
            writable=[*self._access.writable, *writable],
            programs=programs,
            spared=[*readable, *writable, *programs, *filter(Path.is_absolute, [Path(argv[0])])],
        )
        # Apart from the caller's block, so that none of its errors is taken for a failure to start.
        process, cleanup = await self._start(argv, access)
        try:
            yield process
        finally:
            self._processes.discard(process)
            await _shielded(cleanup)

    async def _start(self, argv: Sequence[str], access: Access) -> tuple[SupervisedProcess, AsyncExitStack]:
        try:
            async with AsyncExitStack() as stack:
                launch = await stack.enter_async_context(self._launch(argv, access))
                await self._running.wait()
                if meter := self._meter:
                    await meter.admit(launch.pid)
                    launch.orders += supervisor.LIMIT + supervisor.pack([str(meter.most_processes)])
                process = SupervisedProcess(launch)
                counting = stack.enter_context(ExitStack())
                stack.push_async_callback(process.end)
                await process.start(argv, access.inside(access.cwd), access.env)
                if meter:
                    counting.enter_context(meter.counting(process))
                self._processes.add(process)
                if not self._running.is_set():
                    process.order(supervisor.PAUSE)
                return process, stack.pop_all()
        except SupervisorLost as error:
            raise AttemptFailed(FAILURE_CODE_SETUP_FAILED, str(error)) from None

    def pause(self) -> None:
        self._running.clear()
        for process in self._processes:
            process.order(supervisor.PAUSE)

    def resume(self) -> None:
        self._running.set()
        for process in self._processes:
            process.order(supervisor.RESUME)

    async def close(self) -> None:
        for process in list(self._processes):
            await process.end()


async def _shielded(cleanup: AsyncExitStack) -> None:
    """Clean up even if cancelled meanwhile: the caller is about to commit or delete the tree's files."""
    closing = asyncio.create_task(cleanup.aclose())
    try:
        await asyncio.shield(closing)
    except asyncio.CancelledError:
        await closing
        raise
