"""The loop that joins the core to the store: apply all that waits, commit it as one, then answer."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import structlog
from google.protobuf.message import Message

from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import MIB
from taskyard.errors import Code, TaskyardError, unavailable
from taskyard_common.internal.v1.directory_pb2 import Directory
from taskyard_common.internal.v1.link_pb2 import Call, LinkRequest, NodeFrame
from taskyard_scheduler.core import machine
from taskyard_scheduler.core.dispatch import leases, node_stream
from taskyard_scheduler.core.features.access.tokens import directory
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.leader.inbox import Inbox
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.leader.sender import NodeMessage, NodeSender
from taskyard_scheduler.queries.tasks import read_task
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.base import Store, StoreFailed
from taskyard_scheduler.store.loading import answer
from taskyard_scheduler.store.writes import Write, writes_for

log = structlog.get_logger()
T = TypeVar("T")

# The loop looks up this often, so a longer gap means that the scheduler stood still or the clock jumped.
_TICK_SECONDS = 1.0
_SUSPENDED_SECONDS = 2.5
# A batch takes no more calls once it is this large, which keeps its commit to a fraction of a second.
_BATCH_EVENTS = 5000
_BATCH_BYTES = 8 * MIB

# Reads the store while nothing else changes it, may change the state, and gives rows to write with that.
Transaction = Callable[[Store, State], Awaitable[list[Write]]]


class _Batch(NamedTuple):
    """What to commit and then to send. It is fixed beforehand, since the state moves on meanwhile."""

    changes: Changes
    writes: list[Write]
    directories: list[tuple[Link, Directory]]
    parcels: list[NodeMessage]
    answers: list[tuple[Link, int, bytes | WithTask | TaskyardError]]


class Leader:
    """One spell of leadership. If run raises, memory may differ from the store, and both are discarded."""

    def __init__(self, replica: Replica, state: State, epoch: int) -> None:
        self.epoch = epoch
        self.inbox = Inbox()
        self._replica = replica
        self._state = state
        self._store = replica.store.reserved()
        self._courier = NodeSender(self._store)
        self._links: dict[int, Link] = {}
        self._wake = asyncio.Event()
        self._wake.set()
        self._applying, self._committing = asyncio.Lock(), asyncio.Lock()
        self._cut_short = False
        self._answers: list[tuple[Link, int, Message | WithTask | TaskyardError]] = []
        self._greeting: list[Link] = []
        self._chores: set[asyncio.Task[None]] = set()
        self._errands: deque[tuple[Transaction, asyncio.Event]] = deque()
        self._retiring = False
        self._farewell: TaskyardError | None = None

    def receive(self, link: Link, request: LinkRequest | None) -> None:
        """A link's first request opens it, and None closes it."""
        if self._farewell is not None:
            link.end(self._farewell)
        elif request is None:
            self.inbox.close(link)
        else:
            self.inbox.add(link, request)
        self._wake.set()

    def stop(self) -> None:
        """Have run return, once all that has been applied is answered."""
        self._retiring = True
        self._wake.set()

    async def run_exclusively(self, errand: Transaction) -> None:
        """Returns once the errand's writes are committed."""
        done = asyncio.Event()
        self._errands.append((errand, done))
        self._wake.set()
        await done.wait()

    async def run(self) -> None:
        farewell = unavailable("The scheduler has lost its database or its lead: try again")
        try:
            # Two take turns, so that one applies a batch while the database commits the other's.
            await until_first_ends(self._take_turns(), self._take_turns())
            if self._chores:
                await asyncio.wait(self._chores)
            farewell = TaskyardError(Code.UNAVAILABLE, "The scheduler is stopping", reason="HANDED_OVER")
        finally:
            self._farewell = farewell
            for link in (*self._links.values(), *(link for link, _ in self.inbox.take_frames())):
                link.end(farewell)

    async def _take_turns(self) -> None:
        """After an error its locks stay held, so that the other goes no further."""
        while True:
            await self._applying.acquire()
            await self._rest()
            if self._retiring:
                await self._store_is_current()
                return
            await self._apply_waiting()
            batch = await self._close()
            if self._errands:
                await self._commit(batch)
                errand, done = self._errands.popleft()
                await self._commit(await self._close(await errand(self._store, self._state)))
                done.set()
                self._applying.release()
            else:
                self._applying.release()
                await self._commit(batch)

    async def _apply_waiting(self) -> None:
        self._wake.clear()
        self._read_clock()
        # Counted first: a call that comes meanwhile may be on a link that is not open yet.
        waiting, taken_bytes = self.inbox.waiting_calls, 0
        for link, frames in self.inbox.take_frames():
            await self._apply(link, frames)
        for _ in range(waiting):
            if (taken := self.inbox.take_call()) and taken[0].number in self._links:
                link, call, size, _ = taken
                outcome = await self._handle(link, call)
                self._answers.append((link, call.id, outcome))
                taken_bytes += size
                if taken_bytes > _BATCH_BYTES or len(self._state.changes.events) > _BATCH_EVENTS:
                    self._cut_short = True
                    break
        machine.settle(self._state)

    async def _rest(self) -> None:
        if self.inbox or self._errands or self._wake.is_set():
            # A message takes several turns of the event loop to come or go. Each would wait for a full batch.
            await asyncio.sleep(0.005 if self._cut_short else 0)
            self._cut_short = False
            return
        pause = min(self._state.deadlines.next_time - time.time(), _TICK_SECONDS)
        timer = asyncio.get_running_loop().call_later(pause, self._wake.set)
        await self._wake.wait()
        timer.cancel()

    def _read_clock(self) -> None:
        state = self._state
        before, state.now = state.now, time.time()
        if abs(state.now - before) > _SUSPENDED_SECONDS:
            log.warning("stood still, so leases start afresh", seconds=round(state.now - before, 1))
            leases.renew_all(state)

    async def _apply(self, link: Link, frames: list[NodeFrame] | None) -> None:
        state = self._state
        if frames is None:
            self._links.pop(link.number, None)
            leases.link_closed(state, link.number)
            return
        if link.number not in self._links:
            self._links[link.number] = link
            self._greeting.append(link)
            leases.link_opened(state, link.number)
        for frame in frames:
            await self._drive(node_stream.receive(state, link.number, frame))

    async def _handle(self, link: Link, call: Call) -> Message | WithTask | TaskyardError:
        try:
            return await self._drive(machine.apply(self._state, call))
        except StoreFailed:
            raise
        except TaskyardError as refusal:
            return refusal
        except Exception:
            # Anything else that was in the batch is tried again by its caller. This call must not be.
            link.refuse(
                call.id, TaskyardError(Code.INTERNAL, "The scheduler failed on this call: see its log")
            )
            raise

    async def _drive(self, steps: Reading[T]) -> T:
        try:
            recall = next(steps)
            while True:
                if recall.after_commit:
                    await self._commit(await self._close())
                await self._store_is_current()
                recall = steps.send(await answer(self._store, recall))
        except StopIteration as stop:
            outcome: T = stop.value
            return outcome

    async def _store_is_current(self) -> None:
        async with self._committing:
            pass

    async def _close(self, more: Sequence[Write] = ()) -> _Batch:
        """End the batch, and wait for its turn at the store. _commit must follow."""
        changes = machine.take_changes(self._state)
        for observer in self._replica.observers:
            observer.closed(changes)
        greeting, self._greeting = self._greeting, []
        told = list(self._links.values()) if changes.directory_changed else greeting
        answers, self._answers = self._answers, []
        batch = _Batch(
            changes,
            [*writes_for(changes), *more],
            [(link, directory(self._state)) for link in told],
            self._courier.prepare(changes, self._links),
            [
                (link, id, each.SerializeToString() if isinstance(each, Message) else each)
                for link, id, each in answers
            ],
        )
        await self._committing.acquire()
        return batch

    async def _commit(self, batch: _Batch) -> None:
        changes, began = batch.changes, time.monotonic()
        await self._store.commit(batch.writes)
        for observer in self._replica.observers:
            observer.committed(changes, time.monotonic() - began)
        # Before any reply, so that a new token works as soon as its maker has it.
        for link, known in batch.directories:
            link.send_directory(known)
        await self._courier.send(batch.parcels)
        for link, call_id, outcome in batch.answers:
            if isinstance(outcome, bytes):
                link.reply(call_id, outcome)
            elif isinstance(outcome, WithTask):
                self._start_chore(self._reply_with_task(link, call_id, outcome))
            else:
                link.refuse(call_id, outcome)
        self._replica.watchers.notify(changes.tasks)
        self._replica.watchers.notify(project.name for project in changes.projects)
        if changes.superseded:
            self._start_chore(self._delete_checkpoints(changes.superseded))
        self._committing.release()

    async def _reply_with_task(self, link: Link, call_id: int, outcome: WithTask) -> None:
        try:
            outcome.response.task.CopyFrom(await read_task(self._replica, outcome.seq))
            link.reply(call_id, outcome.response.SerializeToString())
        except StoreFailed as error:
            link.refuse(call_id, error)

    async def _delete_checkpoints(self, superseded: list[tuple[int, str]]) -> None:
        with suppress(TaskyardError):  # They then stay as long as their task's other artifacts.
            await self._replica.artifacts.delete_checkpoints(superseded)

    def _start_chore(self, work: Coroutine[Any, Any, None]) -> None:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)
