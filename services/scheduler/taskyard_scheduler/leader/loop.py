"""The leader's loop, which passes each batch from the apply stage to the commit stage."""

import asyncio
import gc
import time
from collections import deque
from collections.abc import Awaitable, Callable

from taskyard.errors import Code, TaskyardError, unavailable
from taskyard_common.internal.v1.link_pb2 import LinkRequest
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.sealing import Keys
from taskyard_scheduler.leader.apply import ApplyStage
from taskyard_scheduler.leader.commit import CommitStage
from taskyard_scheduler.leader.inbox import Inbox
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.leader.quarantine import Quarantine
from taskyard_scheduler.leader.safe_mode import SafeApplyStage
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.loading import load_state
from taskyard_scheduler.store.writes import Write

# An idle loop still wakes this often, so that the apply stage can tell idleness from a suspension.
_TICK_SECONDS = 1.0
# gRPC needs several turns of the event loop for each message. Without this pause after a full batch,
# each of those turns would wait for another full batch.
_PAUSE_AFTER_FULL_BATCH_SECONDS = 0.005

# Reads the store while nothing else changes it, may change the state, and returns rows to write with that.
Transaction = Callable[[Store, State], Awaitable[list[Write]]]


async def load(replica: Replica, state: State) -> None:
    """Fill a new state from the store."""
    state.extension(Keys).ring = replica.keyring
    for observer in replica.observers:
        observer.loading(state)
    gc.disable()  # A large backlog would otherwise be scanned many times over while it loads.
    try:
        await load_state(replica.store, state)
        for observer in replica.observers:
            observer.loaded(state)
    finally:
        gc.enable()


class Leader:
    """Leads for one epoch. If it raises, memory may differ from the store: discard it and its state."""

    def __init__(
        self,
        replica: Replica,
        state: State,
        epoch: int,
        quarantine: Quarantine,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.epoch = epoch
        self.inbox = Inbox()
        self.commit_stage = CommitStage(replica)
        if quarantine.is_active(state.now):
            self.apply_stage: ApplyStage = SafeApplyStage(
                state, self.inbox, self.commit_stage, clock, quarantine
            )
        else:
            self.apply_stage = ApplyStage(state, self.inbox, self.commit_stage, clock)
        self._state = state
        self._quarantine = quarantine
        self._clock = clock
        self._wake = asyncio.Event()
        self._wake.set()
        self._transactions: deque[tuple[Transaction, asyncio.Event]] = deque()
        self._stopping = False
        self._stopped_with: TaskyardError | None = None

    def receive(self, link: Link, request: LinkRequest | None) -> None:
        """A link's first request opens it, and None closes it."""
        if self._stopped_with is not None:
            link.end(self._stopped_with)
        elif request is None:
            self.inbox.close(link)
        else:
            self.inbox.add(link, request)
        self._wake.set()

    def stop(self) -> None:
        """Have run return, once all that has been applied is committed and answered."""
        self._stopping = True
        self._wake.set()

    async def run_exclusively(self, transaction: Transaction) -> None:
        """Run it between two batches, and return once its writes are committed."""
        committed = asyncio.Event()
        self._transactions.append((transaction, committed))
        self._wake.set()
        await committed.wait()

    async def run(self) -> None:
        reason = unavailable("The scheduler has lost its database or its lead: try again")
        try:
            async with asyncio.TaskGroup() as batches:
                batches.create_task(self._run_batch(batches))
            await self.commit_stage.finish_background_work()
            reason = TaskyardError(Code.UNAVAILABLE, "The scheduler is stopping", reason="HANDED_OVER")
        except ExceptionGroup as errors:
            first = errors.exceptions[0]
            self._quarantine.record(first, self._state)
            raise first from first.__cause__
        finally:
            self._stopped_with = reason
            for link in (*self.apply_stage.links.values(), *(link for link, _ in self.inbox.take_frames())):
                link.end(reason)

    async def _run_batch(self, batches: asyncio.TaskGroup) -> None:
        """One task takes a batch through both stages: a hand-over would cost a turn of the event loop."""
        await self._wait_for_work()
        if self._stopping:
            return
        await self.apply_stage.apply_inbox()
        await self.apply_stage.settle()
        if self._transactions:
            await self._run_transaction()
        batch = self.apply_stage.close_batch()

        await self.commit_stage.idle()
        batches.create_task(self._run_batch(batches))  # The next batch is applied while this one commits.
        await self.commit_stage.commit(batch)

    async def _wait_for_work(self) -> None:
        if self.inbox or self._transactions or self._wake.is_set():
            await asyncio.sleep(_PAUSE_AFTER_FULL_BATCH_SECONDS if self.apply_stage.batch_was_full else 0)
        else:
            pause = min(self._state.deadlines.next_time - self._clock(), _TICK_SECONDS)
            timer = asyncio.get_running_loop().call_later(pause, self._wake.set)
            await self._wake.wait()
            timer.cancel()
        self._wake.clear()

    async def _run_transaction(self) -> None:
        transaction, committed = self._transactions.popleft()
        await self.apply_stage.flush()
        await self.apply_stage.flush(await transaction(self.commit_stage.store, self._state))
        committed.set()
