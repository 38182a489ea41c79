"""Keeps this scheduler's keys current, and has the leader change to a key once every scheduler holds it."""

import asyncio
import socket
import time
from contextlib import suppress

import structlog

from taskyard.errors import TaskyardError
from taskyard_common.security.secret_keys import split_keys
from taskyard_common.settings import ServiceHome
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import sealing
from taskyard_scheduler.leader.loop import Leader
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store import roll_call
from taskyard_scheduler.store.base import Store, StoreFailed
from taskyard_scheduler.store.opening import database_of, sqlite_path
from taskyard_scheduler.store.writes import Write

log = structlog.get_logger()

_PAUSE_SECONDS = 2.0
# A scheduler that leaves a doubt unanswered for so long is gone.
_ANSWER_SECONDS = 15.0
_LEAVE_SECONDS = 0.5


class KeyKeeper:
    def __init__(self, home: ServiceHome, replica: Replica) -> None:
        self._home, self._store, self._ring = home, replica.store, replica.keyring
        self._name = f"{socket.gethostname()}:{home.settings.scheduler_listen.rpartition(':')[2]}"
        if sqlite_path(database_of(home, home.settings.database)):
            self._name = "sqlite"  # It has one scheduler, wherever the file was before.
        self._setting = home.settings.secret_key
        self._ring.replace(split_keys(self._setting))
        self._roll: dict[str, roll_call.Entry] = {}
        self._doubted_at: dict[str, float] = {}
        # The ring's keys when the leader last encrypted all that it could.
        self._applied: list[str] | None = None
        self._has_old_bytes = False

    async def answer(self) -> None:
        self._roll = await roll_call.answer(self._store, self._name, self._ring.ids)

    async def keep_answering(self, prepared: asyncio.Event) -> None:
        await prepared.wait()
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            self._read_setting()
            with suppress(StoreFailed):
                await self.answer()

    async def leave(self) -> None:
        """Spares a leader the wait for an answer."""
        with suppress(StoreFailed, TimeoutError):
            async with asyncio.timeout(_LEAVE_SECONDS):
                await roll_call.remove(self._store, [self._name] if self._roll else [])

    async def start_leading(self, state: State) -> None:
        """Before the first batch, so that the first call finds the key in use."""
        self._applied = None
        await self._apply(self._store, state)
        if not self._ring.ids:
            log.warning("no secret_key, so nothing can be encrypted", remedy="Run `taskyard init`")

    async def lead(self, leader: Leader, state: State) -> None:
        while True:
            with suppress(StoreFailed):
                if self._has_old_bytes:
                    self._has_old_bytes = False
                    await leader.run_exclusively(_scrub)
                await asyncio.sleep(_PAUSE_SECONDS)
                if self._applied != self._ring.ids:
                    await self._question(self._lacking(state))
                    if not self._lacking(state):
                        await leader.run_exclusively(self._apply)

    def _read_setting(self) -> None:
        """The file may have changed: a rotation needs no restart."""
        with suppress(TaskyardError):  # Half written, or wrong. The next start says so.
            if split_keys(str(self._home.get("secret_key", ""))) not in ([], split_keys(self._setting)):
                self._setting = ServiceHome("scheduler", path=self._home.path).settings.secret_key
                self._ring.replace(split_keys(self._setting))

    def _lacking(self, state: State) -> list[str]:
        """The other schedulers that lack the newest key."""
        keys, newest = state.extension(sealing.Keys), set(self._ring.ids[:1])
        others = {name: entry for name, entry in self._roll.items() if name != self._name}
        lacking = sorted(name for name, entry in others.items() if not newest <= set(entry.key_ids))
        if lacking and lacking != keys.waiting_for:
            log.warning("the newest secret_key is not in use", lacking=lacking)
        keys.waiting_for = lacking
        return lacking

    async def _apply(self, store: Store, state: State) -> list[Write]:
        await self.answer()
        if self._lacking(state):
            return []
        self._applied = self._ring.ids
        if self._applied and (count := sealing.use_key(state, self._applied[0])):
            self._has_old_bytes = True
            log.info("encrypted", count=count, key_id=self._applied[0])
        needed = {stored.sealed.key_id for _, _, stored in sealing.sealable(state)}
        if missing := needed - {"", *self._applied}:
            log.error("some secrets and webhooks are locked", missing_key_ids=sorted(missing))
        return []

    async def _question(self, names: list[str]) -> None:
        now = time.monotonic()
        answered = [name for name in names if not self._roll[name].doubted]
        self._doubted_at = {
            name: now if name in answered else self._doubted_at.get(name, now) for name in names
        }
        await roll_call.doubt(self._store, answered)
        silent = [name for name, since in self._doubted_at.items() if now - since > _ANSWER_SECONDS]
        await roll_call.remove(self._store, silent)


async def _scrub(store: Store, state: State) -> list[Write]:
    try:
        await store.scrub()
    except StoreFailed as error:
        log.warning("the database's free pages may still hold old secrets", cause=error.message)
    return []
