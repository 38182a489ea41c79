"""A client's gateways: finding one that answers, and how long to keep trying."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence

from taskyard._transport.channels import backoff, error_from, open_channel, split_address, was_never_read
from taskyard.errors import Code, TaskyardError, failed_precondition, invalid
from taskyard.home import Home

import grpc  # isort: skip  # After transport, which sets its environment.

UNREACHABLE = "UNREACHABLE"
# When a call ends during a write, for whatever reason, gRPC may report this in place of its status.
_FAILED_WRITE = "Internal error from Core"

# A refused connection on first use most likely means a wrong address or a stopped gateway: say so soon.
_FIRST_CONTACT_SECONDS = 0.7
# A distant or busy gateway needs longer than that to shake hands.
_HANDSHAKE_SECONDS = 3.0
# No gateway holds a call this long only to refuse it, so a call that lasted this long was being served.
_SERVED_SECONDS = 30.0
# A longer hint, as for a full backlog, is for the caller to see: waiting it out would look like a hang.
_LONGEST_HINT_SECONDS = 15.0
# A restart or a handover is over by then.
_UNREMARKED_SECONDS = 3.0


class GatewayPool:
    def __init__(self, addresses: str | Sequence[str], home: Home, retry_for: float) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        self._addresses = [address.strip() for address in listed if address.strip()]
        if not self._addresses:
            raise invalid("The gateway's address is empty: write it as HOST:PORT")
        for address in self._addresses:
            split_address(address)
        self._home = home
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._current = self._addresses[0]
        self._closed = False
        self.retry_for = retry_for
        self.ever_reached = False
        # Gets the cause of each failed try, once an outage has lasted a while.
        self.on_outage: Callable[[TaskyardError], None] = lambda error: None

    async def connect(self) -> tuple[str, grpc.aio.Channel]:
        """A gateway that is connected now. A failure here means that nothing was sent."""
        if self._closed:
            raise closed()
        channel = self._channels.get(self._current)
        if channel is None or channel.get_state() is not grpc.ChannelConnectivity.READY:
            self._current = await self._first_to_answer()
            self.ever_reached = True
        return self._current, self._channels[self._current]

    def leave(self, address: str) -> None:
        """Prefer the next gateway to this one, which has failed."""
        if address == self._current:
            self._current = self._addresses[(self._addresses.index(address) + 1) % len(self._addresses)]

    async def close(self) -> None:
        self._closed = True
        for channel in self._channels.values():
            await channel.close()

    async def _first_to_answer(self) -> str:
        for address in self._addresses:
            if address not in self._channels:
                self._channels[address] = open_channel(address, self._home)
        probes = [asyncio.create_task(self._probe(address)) for address in self._addresses]
        try:
            # The preferred one gets a head start, or the nearest would win even after it was left.
            preferred = probes[self._addresses.index(self._current)]
            await asyncio.wait([preferred], timeout=0.25)
            for probe in asyncio.as_completed(probes):
                outcome = await probe
                if isinstance(outcome, str):
                    won = preferred.done() and isinstance(preferred.result(), str)
                    return str(preferred.result()) if won else outcome
                failure = outcome
            raise error_from(failure, f"the gateway at {', '.join(self._addresses)}")
        finally:
            for each in probes:
                each.cancel()

    async def _probe(self, address: str) -> str | grpc.aio.AioRpcError:
        """The address if anything answers there. Unlike a channel's state, a failed call gives the cause."""
        check: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        check = self._channels[address].unary_unary("/grpc.health.v1.Health/Check")
        try:
            await check(b"", timeout=_HANDSHAKE_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                return error
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                return _link_failure("no answer")
        return address


def closed() -> TaskyardError:
    return failed_precondition("The client is closed: make a new one")


def _link_failure(cause: str) -> grpc.aio.AioRpcError:
    empty = grpc.aio.Metadata()
    return grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, empty, empty, cause, "")


def failure_of(error: grpc.aio.AioRpcError, address: str = "") -> TaskyardError:
    """Like error_from, knowing the other ways in which gRPC reports a link that broke during a call."""
    peer = f"the gateway at {address}" if address else "the gateway"
    failure = error_from(error, peer)
    broke = failure.code is Code.CANCELLED or (
        failure.code in (Code.INTERNAL, Code.UNKNOWN)
        and any(sign in failure.message for sign in ("Stream removed", "RST_STREAM", _FAILED_WRITE))
    )
    return error_from(_link_failure("the connection broke"), peer) if broke else failure


def is_retryable(error: TaskyardError) -> bool:
    """Whether the same request may well succeed later."""
    return error.code is Code.UNAVAILABLE or (
        error.code is Code.RESOURCE_EXHAUSTED and error.retry_after is not None
    )


def in_doubt(error: TaskyardError, remedy: str) -> TaskyardError:
    """The error for a request that was sent and never answered."""
    message = f"{error.message}. The request may have been carried out: {remedy}"
    return TaskyardError(error.code, message, reason="OUTCOME_UNKNOWN", retry_after=error.retry_after)


class Retrier:
    """Retries one operation. `retry_for` counts from the first failure since any progress."""

    def __init__(self, gateways: GatewayPool) -> None:
        self._gateways = gateways
        self._failing_since: float | None = None
        self._started = time.monotonic()
        self.address = ""

    async def connect(self) -> grpc.aio.Channel:
        """Begin a try."""
        while True:
            try:
                self.address, channel = await self._gateways.connect()
            except TaskyardError as error:
                await asyncio.sleep(self.delay(error))
            else:
                self._started = time.monotonic()
                return channel

    def progressed(self) -> None:
        self._failing_since = None

    async def failed(self, error: TaskyardError | grpc.aio.AioRpcError, repeatable: bool = True) -> None:
        """End a try. Return when it is time for the next, or raise if there is to be none."""
        if isinstance(error, grpc.aio.AioRpcError):
            repeatable = repeatable or was_never_read(error)
            # The traceback holds the call, which would keep a closed client's connection open.
            error = failure_of(error.with_traceback(None), self.address)
        if error.code is Code.UNAVAILABLE:
            self._gateways.leave(self.address)
            if not repeatable:
                raise in_doubt(error, "check before you repeat it") from None
        if not repeatable:
            raise error from None
        # A long call counts as progress, so that a quiet watch outlives any number of separate outages.
        if time.monotonic() - self._started > (1.0 if error.reason == UNREACHABLE else _SERVED_SECONDS):
            self.progressed()
        await asyncio.sleep(self.delay(error))

    def delay(self, error: TaskyardError) -> float:
        """How long to wait before the next try. Raises the error if there is to be none."""
        if not is_retryable(error) or (error.retry_after or 0) > _LONGEST_HINT_SECONDS:
            raise error from None
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since, self._waits = now, backoff()
        wait = max(next(self._waits), (error.retry_after or 0) * random.uniform(1.0, 1.2))
        deadline = self._failing_since + self._gateways.retry_for
        if not self._gateways.ever_reached:
            deadline = min(deadline, self._started + _FIRST_CONTACT_SECONDS)
        if now + wait > deadline:
            raise error from None
        if now - self._failing_since > _UNREMARKED_SECONDS:
            self._gateways.on_outage(error)
        return wait
