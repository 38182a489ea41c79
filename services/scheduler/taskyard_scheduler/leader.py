"""The loop that joins the core to the store: apply all that waits, commit it as one, then answer."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

import structlog
from google.protobuf.message import Message

from taskyard.errors import Code, TaskyardError
from taskyard.internal.v1.link_pb2 import Call, LinkRequest
from taskyard.limits import PROTOCOL_VERSION
from taskyard_scheduler.core import leases, machine, node_stream
from taskyard_scheduler.core.changes import Changes
from taskyard_scheduler.core.commands.tokens import directory
from taskyard_scheduler.core.recall import Steps
from taskyard_scheduler.core.registry import WithTask
from taskyard_scheduler.core.state import State
from taskyard_scheduler.courier import Courier
from taskyard_scheduler.journal import log_events
from taskyard_scheduler.links import Link
from taskyard_scheduler.queries.tasks import read_task
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.loading import answer
from taskyard_scheduler.store.writes import writes_for

log = structlog.get_logger()
T = TypeVar("T")

# The loop looks up this often, so a longer gap means that the scheduler stood still or the clock jumped.
_TICK_SECONDS = 1.0
_SUSPENDED_SECONDS = 2.5


class Leader:
    """One spell of leadership. If run raises, memory may differ from the store, and both are discarded."""

    def __init__(self, replica: Replica, state: State) -> None:
        self._replica = replica
        self._state = state
        self._store = replica.store.reserved()
        self._courier = Courier(self._store)
        self._links: dict[int, Link] = {}
        # A link's first request opens it, and None closes it.
        self._inbox: list[tuple[Link, LinkRequest | None]] = []
        self._wake = asyncio.Event()
        self._answers: list[tuple[Link, int, Message | WithTask | TaskyardError]] = []
        self._greeting: list[Link] = []
        self._chores: set[asyncio.Task[None]] = set()

    def receive(self, link: Link, request: LinkRequest | None) -> None:
        self._inbox.append((link, request))
        self._wake.set()

    async def run(self) -> None:
        loop, state = asyncio.get_running_loop(), self._state
        try:
            while True:
                self._wake.clear()
                self._read_clock()
                inbox, self._inbox = self._inbox, []
                for link, request in inbox:
                    await self._apply(link, request)
                machine.settle(state)
                await self._commit()
                if self._inbox:
                    await asyncio.sleep(0)  # Lets what was just released be written.
                    continue
                timer = loop.call_later(
                    min(state.deadlines.next_time - time.time(), _TICK_SECONDS), self._wake.set
                )
                await self._wake.wait()
                timer.cancel()
        finally:
            for link in (*self._links.values(), *(link for link, _ in self._inbox)):
                link.broken.set()

    def _read_clock(self) -> None:
        state = self._state
        before, state.now = state.now, time.time()
        if abs(state.now - before) > _SUSPENDED_SECONDS:
            log.warning("stood still, so leases start afresh", seconds=round(state.now - before, 1))
            leases.renew_all(state)

    async def _apply(self, link: Link, request: LinkRequest | None) -> None:
        state = self._state
        if request is None:
            self._links.pop(link.number, None)
            leases.link_closed(state, link.number)
            return
        if link.number not in self._links:
            self._links[link.number] = link
            self._greeting.append(link)
            leases.link_opened(state, link.number)
        for frame in request.frames:
            await self._drive(node_stream.receive(state, link.number, frame))
        for call in request.calls:
            outcome = await self._handle(link, call)
            self._answers.append((link, call.id, outcome))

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

    async def _drive(self, steps: Steps[T]) -> T:
        try:
            recall = next(steps)
            while True:
                if recall.after_commit:
                    await self._commit()
                recall = steps.send(await answer(self._store, recall))
        except StopIteration as stop:
            outcome: T = stop.value
            return outcome

    async def _commit(self) -> None:
        changes = machine.take_changes(self._state)
        await self._store.commit(writes_for(changes))
        self._send_directory(changes)
        await self._courier.deliver(changes, self._links)
        answers, self._answers = self._answers, []
        for link, call_id, outcome in answers:
            if isinstance(outcome, TaskyardError):
                link.refuse(call_id, outcome)
            elif isinstance(outcome, WithTask):
                self._start_chore(self._reply_with_task(link, call_id, outcome))
            else:
                link.reply(call_id, outcome.SerializeToString())
        self._replica.watchers.ring(changes.tasks)
        self._replica.watchers.ring(project.name for project in changes.projects)
        if changes.superseded:
            self._start_chore(self._replica.artifacts.delete_checkpoints(changes.superseded))
        log_events(changes)

    def _send_directory(self, changes: Changes) -> None:
        """Before any reply, so that a new token works as soon as its maker has it."""
        greeting, self._greeting = self._greeting, []
        for link in self._links.values() if changes.directory_changed else greeting:
            batch = link.outbox.batch()
            batch.protocol_version = PROTOCOL_VERSION
            batch.directory.CopyFrom(directory(self._state))

    async def _reply_with_task(self, link: Link, call_id: int, outcome: WithTask) -> None:
        try:
            outcome.response.task.CopyFrom(await read_task(self._replica, outcome.seq))
            link.reply(call_id, outcome.response.SerializeToString())
        except StoreFailed as error:
            link.refuse(call_id, error)

    def _start_chore(self, work: Coroutine[Any, Any, None]) -> None:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)
