"""Finding the leader among the schedulers, and calling them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import structlog

from taskyard.errors import Code, TaskyardError, unavailable
from taskyard.home import Home
from taskyard.internal.v1.directory_pb2 import Directory
from taskyard.internal.v1.link_pb2 import Call, FollowRequest, QueryRequest, UploadRequest
from taskyard.internal.v1.link_pb2_grpc import SchedulerServiceStub
from taskyard.transport import backoff, bearer, error_from, open_channel
from taskyard_gateway.link import Link
from taskyard_gateway.settings import Settings

import grpc  # isort: skip  # After transport, which sets its environment.

if TYPE_CHECKING:
    from taskyard.internal.v1.link_pb2_grpc import SchedulerServiceAsyncStub

log = structlog.get_logger()

# Callers ride out a failover here, without an error.
_WAIT_FOR_LEADER_SECONDS = 5


class Schedulers:
    def __init__(self, settings: Settings, home: Home, on_directory: Callable[[Directory], None]) -> None:
        self._stubs = {
            address: SchedulerServiceStub(open_channel(address, home)) for address in settings.schedulers
        }
        self._metadata = bearer(settings.link_token)
        self._on_directory = on_directory
        self._address = settings.schedulers[0]
        self._linked = asyncio.Event()
        self.link: Link | None = None

    async def follow_leader(self) -> None:
        pauses, complaint = backoff(0.05, 0.25), ""
        while True:
            for address in self._stubs:
                was_linked, error = await self._try(address)
                if was_linked:
                    pauses = backoff(0.05, 0.25)
                    log.warning("unlinked", scheduler=address)
                elif error.code is not Code.UNAVAILABLE and error.message != complaint:
                    log.error("cannot link", scheduler=address, cause=(complaint := error.message))
            await asyncio.sleep(next(pauses))

    async def _try(self, address: str) -> tuple[bool, TaskyardError]:
        def on_directory(directory: Directory) -> None:
            self._on_directory(directory)
            if self.link is not link:
                self.link, self._address = link, address
                self._linked.set()
                log.info("linked", scheduler=address)

        link, call = Link(on_directory), self._stubs[address].Link(metadata=self._metadata)
        error = unavailable("The scheduler is restarting or changing its leader: try again")
        try:
            await link.run(call)
        except grpc.aio.AioRpcError as failure:
            if self.link is not link:
                error = error_from(failure, f"the scheduler at {address}")
        finally:
            was_linked, self.link = self.link is link, None
            self._linked.clear()
            link.fail(error)
            call.cancel()
        return was_linked, error

    async def leader(self) -> Link:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_LEADER_SECONDS):
                while self.link is None:
                    await self._linked.wait()
        if self.link is None:
            where = ", ".join(self._stubs)
            message = (
                f"The gateway finds no leading scheduler at {where}: check that it and its database are up"
            )
            raise TaskyardError(Code.UNAVAILABLE, message, reason="NO_LEADER", retry_after=0.5)
        return self.link

    async def query(self, call: Call) -> bytes:
        with self._translating():
            answer = await (await self._replica()).Query(QueryRequest(call=call), metadata=self._metadata)
            return answer.response

    async def follow(self, call: Call) -> AsyncGenerator[bytes]:
        stream = (await self._replica()).Follow(FollowRequest(call=call), metadata=self._metadata)
        try:
            with self._translating():
                async for answer in stream:
                    yield answer.response
        finally:
            stream.cancel()

    async def upload(self, calls: AsyncIterator[Call]) -> bytes:
        stream = (await self._replica()).Upload(metadata=self._metadata)
        try:
            # A write fails once the scheduler has refused the upload, and awaiting the stream says why.
            with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                async for call in calls:
                    await stream.write(UploadRequest(call=call))
                await stream.write(UploadRequest())
                await stream.done_writing()
            with self._translating():
                return (await stream).response
        finally:
            stream.cancel()

    async def _replica(self) -> "SchedulerServiceAsyncStub":
        if self.link is None:
            await self.leader()
        return self._stubs[self._address]

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as failure:
            error = error_from(failure, "the scheduler")
            if error.code is Code.CANCELLED or error.reason == "UNREACHABLE":
                error = unavailable("The scheduler went away: try again")
            elif error.code is Code.UNKNOWN:
                error = TaskyardError(Code.INTERNAL, "The scheduler failed on this call: see its log")
            raise error from None
