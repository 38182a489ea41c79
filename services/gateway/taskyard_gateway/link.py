"""One control stream to the leader, shared by all of this gateway's callers and nodes."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from taskyard.concurrency import until_first_ends
from taskyard.errors import TaskyardError, overloaded
from taskyard.internal.v1.directory_pb2 import Directory
from taskyard.internal.v1.link_pb2 import Caller, LinkRequest, LinkResponse
from taskyard.limits import MIB, PROTOCOL_VERSION
from taskyard.outbox import Outbox

# Past this, the leader is seconds behind, and more waiting would only add to everyone's delay.
_MOST_UNANSWERED_BYTES = 96 * MIB
_CALL_OVERHEAD_BYTES = 4096


class NodeStream:
    """A node's stream as it continues to the leader. Messages are encoded, in both directions."""

    def __init__(self, link: "Link", number: int) -> None:
        self._link = link
        self._number = number
        self._inbox: asyncio.Queue[bytes | TaskyardError] = asyncio.Queue()

    def send(self, message: bytes, caller: Caller | None = None, lease_seconds: float = 0) -> None:
        """The first message comes with its caller."""
        frames = self._link.outbox.batch(len(message)).frames
        frames.add(connection=self._number, message=message, caller=caller, lease_seconds=lease_seconds)

    async def receive(self) -> bytes:
        item = await self._inbox.get()
        if isinstance(item, TaskyardError):
            raise item
        return item

    def deliver(self, item: bytes | TaskyardError) -> None:
        self._inbox.put_nowait(item)

    def close(self) -> None:
        if self._link.nodes.pop(self._number, None):
            self._link.outbox.batch().frames.add(connection=self._number, closed=True)


class Link:
    def __init__(self, on_directory: Callable[[Directory], None]) -> None:
        self._on_directory = on_directory
        self._numbers = itertools.count(1)
        self._unanswered: dict[int, tuple[asyncio.Future[bytes], int]] = {}
        self._unanswered_bytes = 0
        self.nodes: dict[int, NodeStream] = {}
        self.outbox = Outbox(LinkRequest)
        self.outbox.batch().protocol_version = PROTOCOL_VERSION

    def call(self, type: str, request: bytes, caller: Caller) -> asyncio.Future[bytes]:
        size = len(request) + _CALL_OVERHEAD_BYTES
        if self._unanswered_bytes + size > _MOST_UNANSWERED_BYTES:
            raise overloaded("The scheduler is behind: try again shortly", retry_after=0.5)
        number, answer = next(self._numbers), asyncio.get_running_loop().create_future()
        self._unanswered[number] = (answer, size)
        self._unanswered_bytes += size
        self.outbox.batch(len(request)).calls.add(id=number, type=type, request=request, caller=caller)
        return answer

    def open_node(self) -> NodeStream:
        number = next(self._numbers)
        stream = self.nodes[number] = NodeStream(self, number)
        return stream

    async def run(self, call: Any) -> None:
        await until_first_ends(self._read(call), self._write(call))

    async def _write(self, call: Any) -> None:
        try:
            await self.outbox.pump(call.write)
        except Exception:
            await asyncio.Future()  # The reader gets the true cause.

    async def _read(self, call: Any) -> None:
        response: LinkResponse
        async for response in call:
            if response.HasField("directory"):
                self._on_directory(response.directory)
            for frame in response.frames:
                if stream := self.nodes.get(frame.connection):
                    stream.deliver(
                        TaskyardError.from_refusal(frame.refusal) if frame.closed else frame.message
                    )
            for reply in response.replies:
                answer, size = self._unanswered.pop(reply.id)
                self._unanswered_bytes -= size
                if answer.cancelled():
                    continue
                if reply.HasField("refusal"):
                    answer.set_exception(TaskyardError.from_refusal(reply.refusal))
                else:
                    answer.set_result(reply.response)

    def fail(self, error: TaskyardError) -> None:
        for answer, _ in self._unanswered.values():
            if not answer.done():
                answer.set_exception(error)
        for stream in self.nodes.values():
            stream.deliver(error)
