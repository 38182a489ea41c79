"""One control stream to the leader, shared by all of this gateway's callers and nodes."""

import asyncio
import itertools
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import MIB, PROTOCOL_VERSION
from taskyard.errors import TaskyardError, overloaded
from taskyard_common.internal.v1.directory_pb2 import Directory
from taskyard_common.internal.v1.link_pb2 import Caller, LinkRequest, LinkResponse, Reply
from taskyard_common.service.outbox import Outbox

# Past this, the leader is seconds behind, and more waiting would only add to everyone's delay.
_MAX_PENDING_BYTES = 96 * MIB
_CALL_OVERHEAD_BYTES = 4096
_FRAME_OVERHEAD_BYTES = 64
# While the link is backed up, what one node may add to it.
_BACKED_UP_BYTES = 4 * MIB
_MAX_BURST_BYTES = 32 * MIB
# A node's claims bound what it is sent. It is dropped if it leaves this much unread for this long.
_MAX_UNREAD_BYTES = 4 * MIB
_LONGEST_UNREAD_SECONDS = 30
# gRPC hands over concurrent calls one at a time, and a commit for each costs more than the call itself.
# So while this many calls are pending, the link waits a moment to send more in one message.
_BATCHING_THRESHOLD = 4
_BATCHING_DELAY_SECONDS = 0.004


class NodeStream:
    """A node's stream as it continues to the leader. Messages are encoded, in both directions."""

    def __init__(self, link: "Link", number: int) -> None:
        self._link = link
        self._number = number
        self._inbox: asyncio.Queue[bytes | TaskyardError] = asyncio.Queue()
        self._unread_bytes = self._burst_bytes = 0
        self._read_at = 0.0

    def send(self, message: bytes, caller: Caller | None = None, lease_seconds: float = 0) -> None:
        """Only the stream's first message needs `caller` and `lease_seconds`."""
        outbox, size = self._link.outbox, len(message) + _FRAME_OVERHEAD_BYTES
        self._burst_bytes = self._burst_bytes + size if outbox.waiting_bytes > _BACKED_UP_BYTES else 0
        if self._burst_bytes > _MAX_BURST_BYTES:
            raise overloaded("The scheduler is behind with this node's reports: connect again", retry_after=1)
        frames = outbox.batch(size).frames
        frames.add(connection=self._number, message=message, caller=caller, lease_seconds=lease_seconds)

    async def receive(self) -> bytes:
        item = await self._inbox.get()
        if isinstance(item, TaskyardError):
            raise item
        self._unread_bytes -= len(item) + _FRAME_OVERHEAD_BYTES
        self._read_at = monotonic()
        return item

    def deliver(self, message: bytes) -> None:
        if not self._unread_bytes:
            self._read_at = monotonic()
        self._unread_bytes += len(message) + _FRAME_OVERHEAD_BYTES
        self._inbox.put_nowait(message)
        if self._unread_bytes > _MAX_UNREAD_BYTES and monotonic() - self._read_at > _LONGEST_UNREAD_SECONDS:
            self._inbox = asyncio.Queue()
            self.end(overloaded("This node does not read its stream: connect again", retry_after=1))
            self.close()

    def end(self, why: TaskyardError) -> None:
        self._inbox.put_nowait(why)

    def close(self) -> None:
        if self._link.nodes.pop(self._number, None):
            self._link.outbox.batch().frames.add(connection=self._number, closed=True)


class _PendingCall(NamedTuple):
    answer: asyncio.Future[bytes]
    type: str
    request: bytes
    caller: Caller

    @property
    def size(self) -> int:
        return len(self.request) + _CALL_OVERHEAD_BYTES


class Link:
    def __init__(self, on_directory: Callable[[Directory], None]) -> None:
        self._on_directory = on_directory
        self._numbers = itertools.count(1)
        self._pending: dict[int, _PendingCall] = {}
        self._pending_bytes = 0
        self.epoch = 0
        self.nodes: dict[int, NodeStream] = {}
        self.outbox = Outbox(LinkRequest)
        self.outbox.batch().protocol_version = PROTOCOL_VERSION

    def call(self, type: str, request: bytes, caller: Caller) -> asyncio.Future[bytes]:
        pending = _PendingCall(asyncio.get_running_loop().create_future(), type, request, caller)
        if self._pending_bytes + pending.size > _MAX_PENDING_BYTES:
            raise overloaded("The scheduler is behind: try again shortly", retry_after=0.5)
        self._send(pending)
        return pending.answer

    def take_over(self, earlier: "Link") -> None:
        """Resend an earlier link's pending calls."""
        for pending in earlier._pending.values():
            if not pending.answer.done():
                self._send(pending)

    def _send(self, pending: _PendingCall) -> None:
        number, (_, type, request, caller) = next(self._numbers), pending
        self._pending[number] = pending
        self._pending_bytes += pending.size
        self.outbox.batch(len(request)).calls.add(id=number, type=type, request=request, caller=caller)

    def open_node(self) -> NodeStream:
        number = next(self._numbers)
        stream = self.nodes[number] = NodeStream(self, number)
        return stream

    async def run(self, call: Any) -> None:
        """Raises the leader's reason for ending the link, or gRPC's."""
        await until_first_ends(self._read(call), self._write(call))

    async def _write(self, call: Any) -> None:
        async def write(request: LinkRequest) -> None:
            await call.write(request)
            if len(self._pending) >= _BATCHING_THRESHOLD and self.outbox.waiting_bytes < MIB:
                await asyncio.sleep(_BATCHING_DELAY_SECONDS)

        try:
            await self.outbox.pump(write)
        except Exception:
            await asyncio.Future()  # The reader gets the true cause.

    async def _read(self, call: Any) -> None:
        self.epoch = int(dict(tuple(await call.initial_metadata())).get("epoch", 0))
        response: LinkResponse
        async for response in call:
            if response.HasField("directory"):
                self._on_directory(response.directory)
            for reply in response.replies:
                self._answer(reply)
            for frame in response.frames:
                if not frame.connection:
                    raise TaskyardError.from_refusal(frame.refusal)
                if (stream := self.nodes.get(frame.connection)) is None:
                    continue
                if frame.closed:
                    stream.end(TaskyardError.from_refusal(frame.refusal))
                else:
                    stream.deliver(frame.message)

    def _answer(self, reply: Reply) -> None:
        pending = self._pending.pop(reply.id)
        self._pending_bytes -= pending.size
        if pending.answer.done():
            return
        if reply.HasField("refusal"):
            pending.answer.set_exception(TaskyardError.from_refusal(reply.refusal))
        else:
            pending.answer.set_result(reply.response)

    def release_nodes(self, why: TaskyardError) -> None:
        """Have the leader end each stream, so that no assignment is on its way when it does."""
        for number in self.nodes:
            self.outbox.batch().frames.add(connection=number, closed=True, refusal=why.to_refusal())

    def end_nodes(self, why: TaskyardError) -> None:
        for stream in self.nodes.values():
            stream.end(why)

    def fail_calls(self, why: TaskyardError) -> None:
        for pending in self._pending.values():
            if not pending.answer.done():
                pending.answer.set_exception(why)
                pending.answer.exception()  # Its caller may have left, which is nothing to log.
