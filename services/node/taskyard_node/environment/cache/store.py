"""A node's prepared environments, by key."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from weakref import WeakValueDictionary

from taskyard.v1.task_pb2 import CheckRun
from taskyard_node.environment.cache.outputs import MANIFEST, Manifest, Outputs
from taskyard_node.storage.disk import Disk


@dataclass(eq=False)
class Environment:
    outputs: Outputs
    #: The setup's run, if it failed. Then only the tasks that waited for it get what it left.
    failure: CheckRun | None = None
    users: int = 0
    is_being_saved: bool = False


@dataclass
class _Turn:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    failed: Environment | None = None
    failed_at: float = 0


class Store:
    """Another process may add to `root`, as `taskyard env --shell` does."""

    def __init__(self, disk: Disk, root: Path) -> None:
        self._disk, self._root = disk, root
        self._ready: dict[str, Environment] = {}
        self._turns: WeakValueDictionary[str, _Turn] = WeakValueDictionary()
        self._saving: set[asyncio.Task[None]] = set()

    def sweep(self) -> None:
        for folder in self._root.glob("*"):
            if not (folder / MANIFEST).exists():
                self._disk.discard_if_unused(folder)

    async def close(self) -> None:
        await asyncio.gather(*self._saving, return_exceptions=True)

    def find(self, key: str) -> Environment | None:
        known = self._ready.get(key)
        if known and not (known.is_being_saved or (known.outputs.path / MANIFEST).exists()):
            del self._ready[key]
        if key not in self._ready:
            for file in self._root.glob(f"{key}-*/{MANIFEST}"):
                self._ready[key] = Environment(
                    Outputs(file.parent, Manifest(**json.loads(file.read_bytes())))
                )
        return self._ready.get(key)

    def is_being_made(self, key: str) -> bool:
        return key in self._turns and self._turns[key].lock.locked()

    def forget(self, key: str) -> None:
        """Have the next task prepare it again. Those that use it keep it."""
        while environment := self.find(key):
            (environment.outputs.path / MANIFEST).unlink(missing_ok=True)
            del self._ready[key]

    @asynccontextmanager
    async def use(
        self, key: str, make: Callable[[Path], Awaitable[Environment]]
    ) -> AsyncIterator[Environment]:
        """Tasks that ask together share one call of `make`. If its task is stopped, the next takes over."""
        asked_at, turn = time.monotonic(), self._turns.setdefault(key, _Turn())
        with ExitStack() as stack:
            async with turn.lock:
                failed = turn.failed if turn.failed_at > asked_at else None
                if not (environment := self.find(key) or failed):
                    environment = await self._make(key, make, stack)
                    if environment.failure:
                        turn.failed, turn.failed_at = environment, time.monotonic()
                stack.enter_context(self._disk.using(environment.outputs.path, changes=False))
                environment.users += 1
            try:
                yield environment
            finally:
                environment.users -= 1
                if environment.failure and not environment.users:
                    await self._drop(environment, turn)

    async def _make(
        self, key: str, make: Callable[[Path], Awaitable[Environment]], stack: ExitStack
    ) -> Environment:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(mkdtemp(dir=self._root, prefix=f"{key}-"))
        stack.enter_context(self._disk.using(folder))
        try:
            environment = await make(folder)
        except BaseException:
            self._disk.discard(folder)
            raise
        if not environment.failure:
            self._ready[key] = environment
            environment.is_being_saved = True
            self._saving.add(saving := asyncio.create_task(self._save(environment)))
            saving.add_done_callback(self._saving.discard)
        return environment

    async def _save(self, environment: Environment) -> None:
        with self._disk.using(environment.outputs.path), suppress(OSError):
            await asyncio.to_thread(environment.outputs.save)
        environment.is_being_saved = False

    async def _drop(self, environment: Environment, turn: _Turn) -> None:
        await asyncio.sleep(0)  # A task that waited for it wakes now.
        if not environment.users:
            self._disk.discard(environment.outputs.path)
            if turn.failed is environment:
                turn.failed = None
