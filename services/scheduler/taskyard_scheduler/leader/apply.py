"""The apply stage: feeds the inbox and the time to the core, and closes what results as a batch."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import structlog
from google.protobuf.message import Message

from taskyard._support.limits import MIB
from taskyard.errors import Code, TaskyardError
from taskyard_common.internal.v1.link_pb2 import Call, NodeFrame
from taskyard_scheduler.core import machine
from taskyard_scheduler.core.dispatch import leases, node_stream
from taskyard_scheduler.core.features.access.tokens import directory
from taskyard_scheduler.core.features.clock import set_time
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.leader.commit import Batch, CommitStage, Reply
from taskyard_scheduler.leader.faults import CallFailed, FlushFailed
from taskyard_scheduler.leader.inbox import Inbox
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.store.base import StoreFailed
from taskyard_scheduler.store.loading import answer
from taskyard_scheduler.store.writes import Write

log = structlog.get_logger()
T = TypeVar("T")

# The loop ticks every second, so a longer gap means that the process was suspended or the clock jumped.
_SUSPENDED_SECONDS = 2.5
# A batch takes no more calls once it is this large, which keeps its commit to a fraction of a second.
_BATCH_EVENTS = 5000
_BATCH_ROWS = 20_000
_BATCH_BYTES = 8 * MIB


class ApplyStage:
    def __init__(self, state: State, inbox: Inbox, commits: CommitStage, clock: Callable[[], float]) -> None:
        self.links: dict[int, Link] = {}
        self.replies: list[Reply] = []  # Those of the open batch.
        self.batch_was_full = False
        self._state = state
        self._inbox = inbox
        self._commits = commits
        self._clock = clock
        self._new_links: list[Link] = []

    async def apply_inbox(self) -> None:
        """Apply all that nodes have sent, and then calls until the batch is full."""
        self._read_clock()
        self.batch_was_full = False
        # Counted first: a call that arrives during an await below may be on a link that is not open yet.
        waiting, taken_bytes = self._inbox.waiting_calls, 0
        for link, frames in self._inbox.take_frames():
            if frames is None:
                self._close_link(link)
                continue
            if link.number not in self.links:
                self._open_link(link)
            for frame in frames:
                await self._apply_frame(link, frame)
        for _ in range(waiting):
            if (taken := self._inbox.take_call()) and taken.link.number in self.links:
                await self._answer(taken.link, taken.call)
                taken_bytes += taken.size
                changes = self._state.changes
                rows = len(changes.labels) + len(changes.dependencies) + len(changes.loaded)
                if taken_bytes > _BATCH_BYTES or len(changes.events) > _BATCH_EVENTS or rows > _BATCH_ROWS:
                    self.batch_was_full = True
                    break

    async def settle(self) -> None:
        """Fire the deadlines that are due, and fill free slots."""
        machine.settle(self._state)

    def close_batch(self, extra_writes: Sequence[Write] = ()) -> Batch:
        """The batch must then be committed, or the state discarded."""
        changes = machine.take_changes(self._state)
        new_links, self._new_links = self._new_links, []
        outdated = self.links.values() if changes.directory_changed else new_links
        directories = [(link, directory(self._state)) for link in outdated]
        replies, self.replies = self.replies, []
        return self._commits.prepare(self._state, changes, extra_writes, self.links, directories, replies)

    async def flush(self, extra_writes: Sequence[Write] = ()) -> None:
        """Commit all that has been applied, before applying more."""
        try:
            batch = self.close_batch(extra_writes)
            await self._commits.idle()
            await self._commits.commit(batch)
        except StoreFailed:
            raise
        except Exception as error:
            raise FlushFailed from error

    def _read_clock(self) -> None:
        state = self._state
        before = state.now
        set_time(state, self._clock())
        if abs(state.now - before) > _SUSPENDED_SECONDS:
            log.warning("stood still, so leases start afresh", seconds=round(state.now - before, 1))
            leases.renew_all(state)

    def _open_link(self, link: Link) -> None:
        self.links[link.number] = link
        self._new_links.append(link)
        leases.link_opened(self._state, link.number)

    def _close_link(self, link: Link) -> None:
        self.links.pop(link.number, None)
        leases.link_closed(self._state, link.number)

    async def _apply_frame(self, link: Link, frame: NodeFrame) -> None:
        await self._run_handler(node_stream.receive(self._state, link.number, frame))

    async def _apply_call(self, call: Call) -> Message | WithTask:
        return await self._run_handler(machine.apply(self._state, call))

    async def _answer(self, link: Link, call: Call) -> None:
        outcome: Message | WithTask | TaskyardError
        try:
            outcome = await self._apply_call(call)
        except (StoreFailed, FlushFailed):
            raise
        except TaskyardError as refusal:
            outcome = refusal
        except Exception as error:
            # Callers send the batch's other calls again after the reload. This one must not come back.
            link.refuse(
                call.id, TaskyardError(Code.INTERNAL, "The scheduler failed on this call: see its log")
            )
            raise CallFailed(call.type) from error
        self.replies.append(Reply(link, call.id, outcome))

    async def _run_handler(self, handler: Reading[T]) -> T:
        """Run a handler of the core to its end, reading the rows that it asks for on the way."""
        try:
            read = next(handler)
            while True:
                if read.after_commit:
                    await self.flush()
                await self._commits.idle()  # The read must see what earlier batches wrote.
                read = handler.send(await answer(self._commits.store, read))
        except StopIteration as stop:
            outcome: T = stop.value
            return outcome
