"""What waits for the leader. Nodes' frames go before all calls, so a flood of calls delays no heartbeat.

Tokens take turns, each with its calls in order, so a flood from one delays little but itself.
"""

import time
from collections import Counter, OrderedDict, deque
from typing import NamedTuple

from taskyard._support.limits import MIB
from taskyard.errors import overloaded
from taskyard.v1.task_service_pb2 import StreamSubmissionsRequest, SubmitTaskRequest, SubmitTasksRequest
from taskyard_common.internal.v1.link_pb2 import Call, LinkRequest, NodeFrame
from taskyard_scheduler.leader.links import Link

_MOST_FRAME_BYTES = 8 * MIB
_MOST_CALL_BYTES = 96 * MIB
# When that is taken, a token may still have this much waiting.
_OWN_CALL_BYTES = MIB // 4
_ITEM_BYTES = 200
# A submission that has waited this long is refused, which bounds the wait of every call behind it.
_LONGEST_WAIT_SECONDS = 5.0
_SUBMISSIONS = frozenset(
    each.DESCRIPTOR.full_name for each in (StreamSubmissionsRequest, SubmitTaskRequest, SubmitTasksRequest)
)
_BEHIND = overloaded("The scheduler is behind: try again shortly", retry_after=1.0)


class QueuedCall(NamedTuple):
    link: Link
    call: Call
    size: int
    arrived_at: float
    token: str


class Inbox:
    def __init__(self) -> None:
        # A link's first entry opens it, and None closes it.
        self._frames: list[tuple[Link, list[NodeFrame] | None]] = []
        # Calls get their turns only with the frames that came before them, which may open their links.
        self._arrived: list[QueuedCall] = []
        self._turns = OrderedDict[str, deque[QueuedCall]]()
        self._bytes_of = Counter[str]()
        self.waiting_calls = 0
        self._frame_bytes = self._call_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._frames or self.waiting_calls)

    @property
    def full(self) -> bool:
        """Frames cannot be refused, so while this is true the server stops reading its links."""
        return self._frame_bytes > _MOST_FRAME_BYTES

    def add(self, link: Link, request: LinkRequest) -> None:
        frames, now = list(request.frames), time.monotonic()
        self._frames.append((link, frames))
        self._frame_bytes += sum(len(frame.message) + _ITEM_BYTES for frame in frames)
        for call in request.calls:
            size, token = len(call.request) + _ITEM_BYTES, call.caller.token_id
            if self._call_bytes + size > _MOST_CALL_BYTES and self._bytes_of[token] + size > _OWN_CALL_BYTES:
                link.refuse(call.id, _BEHIND)
            else:
                self._arrived.append(QueuedCall(link, call, size, now, token))
                self.waiting_calls += 1
                self._bytes_of[token] += size
                self._call_bytes += size

    def close(self, link: Link) -> None:
        self._frames.append((link, None))

    def take_frames(self) -> list[tuple[Link, list[NodeFrame] | None]]:
        frames, self._frames, self._frame_bytes = self._frames, [], 0
        for queued in self._arrived:
            if queued.token not in self._turns:
                self._turns[queued.token] = deque()
            self._turns[queued.token].append(queued)
        self._arrived.clear()
        return frames

    def take_call(self) -> QueuedCall | None:
        """The next call, or None if that one has waited too long and is refused."""
        calls = next(iter(self._turns.values()))
        link, call, size, arrived_at, token = queued = calls.popleft()
        if calls:
            self._turns.move_to_end(token)
        else:
            del self._turns[token]
        self._bytes_of[token] -= size
        if not self._bytes_of[token]:
            del self._bytes_of[token]
        self.waiting_calls -= 1
        self._call_bytes -= size
        if time.monotonic() - arrived_at > _LONGEST_WAIT_SECONDS and call.type in _SUBMISSIONS:
            link.refuse(call.id, _BEHIND)
            return None
        return queued
