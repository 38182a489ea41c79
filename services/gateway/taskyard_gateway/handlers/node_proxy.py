"""A stream to the leader that the gateway keeps on behalf of a node that polls."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Final

from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import MAX_RESPONSE_BYTES
from taskyard.errors import TaskyardError, unavailable
from taskyard.v1.http_pb2 import NodeCall
from taskyard.v1.node_service_pb2 import Assignment, ConnectRequest, ConnectResponse, NodeOffer
from taskyard.v1.task_pb2 import FAILURE_CODE_HANDED_BACK
from taskyard_gateway.access.control import Access
from taskyard_gateway.handlers.nodes import forward
from taskyard_gateway.upstream.link import NodeStream

LEASE_SECONDS = 30

# Any other field from the scheduler, such as amends, is passed on as it is.
_HANDLED: Final = ("registered", "accepted", "refused", "cancels", "assignments", "lease", "hand_back")


@dataclass
class _Attempt:
    # None for one that the node brought along when it registered.
    assignment: Assignment | None
    # When the node last named it or was sent it.
    seen_at: float = field(default_factory=time.monotonic)


class NodeProxy:
    def __init__(self, stream: NodeStream, offer: NodeOffer, held: Collection[str]) -> None:
        self.offer = offer
        self.ended: TaskyardError | None = None
        self._stream = stream
        self._attempts = {token: _Attempt(None) for token in held}
        self._heartbeats = self._heartbeats_answered = self._received = self._credit = self._polls = 0
        self._cancelled = 0
        # Attempts that have just ended. An older poll may still list them, and must not get a cancel.
        self._reported: deque[str] = deque(maxlen=offer.slots)
        self._hand_back = False
        # Messages from the scheduler that go out with the next response.
        self._queued = ConnectResponse()
        # By heartbeat number: the results that a call reported, and which were accepted or refused.
        self._pending_acks: dict[int, tuple[set[str], ConnectResponse]] = {}
        self._changed = asyncio.Event()

    async def run(self, access: Access, secret: str) -> None:
        """Until the stream ends. The scheduler ends it when the node's lease runs out."""
        why = unavailable("The node has registered again: call again")
        try:
            await until_first_ends(self._read(), access.watch(secret))
        except TaskyardError as error:
            why = error
        finally:
            self.ended = why
            self._stream.close()
            self._changed.set()

    async def _read(self) -> None:
        while True:
            message = ConnectResponse.FromString(await self._stream.receive())
            for assignment in message.assignments:
                self._attempts[assignment.attempt_token] = _Attempt(assignment)
            self._received += len(message.assignments)
            self._credit -= len(message.assignments)
            self._cancelled += sum(self._attempts.pop(token, None) is not None for token in message.cancels)
            for tokens, acks in self._pending_acks.values():
                acks.accepted.extend(tokens.intersection(message.accepted))
                acks.refused.extend(tokens.intersection(message.refused))
            if message.HasField("lease"):
                self._heartbeats_answered, self._hand_back = message.lease.heartbeat_number, message.hand_back
            for name in _HANDLED:
                message.ClearField(name)
            self._queued.MergeFrom(message)
            self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self.ended is not None:
                raise TaskyardError.from_refusal(self.ended.to_refusal())
            await self._changed.wait()

    async def report(self, call: NodeCall, claim: int = 0) -> ConnectResponse:
        """Pass on what the node says, renew its lease, and return which results were accepted."""
        request = ConnectRequest(updates=call.updates, results=call.results, leaving=call.leaving)
        for result in request.results:
            self._attempts.pop(result.attempt_token, None)
            self._reported.append(result.attempt_token)
        self._hand_back_unheld(call, request)
        request.claim = max(claim - len(self._unheld(call)) - self._credit, 0)
        self._credit += request.claim
        number = self._heartbeats = self._heartbeats + 1
        heartbeat = request.heartbeat
        heartbeat.number, heartbeat.assignments_received, heartbeat.completed = (
            number,
            self._received,
            call.completed,
        )
        for token in self._attempts:
            heartbeat.held.add(attempt_token=token)

        answer = ConnectResponse()
        self._pending_acks[number] = ({result.attempt_token for result in call.results}, answer)
        try:
            forward(self._stream, request, request.ByteSize())
            await self._until(lambda: self._heartbeats_answered >= number)
        finally:
            del self._pending_acks[number]
        return answer

    def _hand_back_unheld(self, call: NodeCall, request: ConnectRequest) -> None:
        """Requeue attempts that the node neither holds nor polls for, which its lease would keep alive."""
        now, held = time.monotonic(), set(call.held)
        for token, attempt in list(self._attempts.items()):
            if token in held:
                attempt.seen_at = now
            elif call.leaving or attempt.assignment is None or now - attempt.seen_at > LEASE_SECONDS:
                del self._attempts[token]
                result = request.results.add(attempt_token=token)
                result.failure.code = FAILURE_CODE_HANDED_BACK
                result.failure.message = f"Node {self.offer.id} does not hold the attempt"

    def _unheld(self, call: NodeCall) -> list[Assignment]:
        held = set(call.held)
        return [
            each.assignment for token, each in self._attempts.items() if each.assignment and token not in held
        ]

    async def poll(self, call: NodeCall, seconds: float) -> ConnectResponse:
        """An assignment is sent again and again until the node names it, so a lost answer loses nothing."""
        number = self._polls = self._polls + 1
        self._wake()  # An older poll gives way, or both would bring the same assignment.
        most, cancelled = min(call.claim or 1, self.offer.slots), self._cancelled
        answer = await self.report(call, 0 if call.leaving else most)

        def is_due() -> object:
            urgent = self._cancelled > cancelled or self._queued.ByteSize()
            return self._polls > number or urgent or self._unheld(call) or self.ended

        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._until(is_due)
        if self._polls == number and self.ended is None:
            answer.assignments.extend(_that_fit(self._unheld(call)[:most]))
            for assignment in answer.assignments:
                self._attempts[assignment.attempt_token].seen_at = time.monotonic()
        return answer

    def add_queued(self, call: NodeCall, answer: ConnectResponse) -> None:
        answer.MergeFrom(self._queued)
        self._queued.Clear()
        answer.hand_back, answer.lease.duration.seconds = self._hand_back, LEASE_SECONDS
        known = {*self._attempts, *self._reported, *answer.accepted, *answer.refused}
        answer.cancels.extend(token for token in call.held if token not in known)


def _that_fit(assignments: list[Assignment]) -> list[Assignment]:
    sizes = accumulate(each.ByteSize() for each in assignments)
    return assignments[: max(1, sum(size <= MAX_RESPONSE_BYTES for size in sizes))]
