"""Submissions on one stream. Whatever is submitted while the writer is busy travels as one request."""

import asyncio
import itertools
import os
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from google.protobuf.message import Error as ProtobufError

from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import MAX_BATCH_TASKS, MAX_JSON_DEPTH, MAX_REQUEST_BYTES, MAX_SPEC_BYTES, MIB
from taskyard._transport.caller import Caller
from taskyard._transport.gateways import Retrier, closed, in_doubt
from taskyard.errors import Code, TaskyardError, invalid, unavailable
from taskyard.v1.fleet_service_pb2 import GetStatusRequest
from taskyard.v1.task_pb2 import TASK_PHASE_QUEUED, TASK_STATUS_PENDING, Task, TaskSpec
from taskyard.v1.task_service_pb2 import (
    ListTasksResponse,
    StreamSubmissionsRequest,
    StreamSubmissionsResponse,
)
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub

import grpc  # isort: skip  # After transport, which sets its environment.

_COALESCED_BYTES = MIB
_COALESCED_SPECS = 1000
_IN_FLIGHT_BYTES = 8 * MIB

_Call = grpc.aio.StreamStreamCall[StreamSubmissionsRequest, StreamSubmissionsResponse]


class _Request:
    """A request and its callers: one for each spec if it is independent, and otherwise one in all."""

    def __init__(self, message: StreamSubmissionsRequest, size: int, retrier: Retrier) -> None:
        self.message = message
        self.specs = message.specs
        self.size = size
        self.retrier = retrier
        self.callers: list[asyncio.Future[Any]] = []
        self.in_doubt = False

    def fail(self, error: TaskyardError) -> None:
        if self.in_doubt:
            error = in_doubt(error, "look in `taskyard list` before you submit it again")
        for caller in self.callers:
            if not caller.done():
                caller.set_exception(error)


class Submissions:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        prefix = os.urandom(16).hex()
        self._ids = (f"{prefix}-{number}" for number in itertools.count())
        self._project = caller.project
        self._filling: _Request | None = None
        self._unsent: deque[_Request] = deque()
        self._sent: dict[str, _Request] = {}
        self._sent_bytes = 0
        self._deferred: dict[_Request, asyncio.TimerHandle] = {}
        self._writable = asyncio.Event()
        self._runner: asyncio.Task[None] | None = None

    def one(self, spec: TaskSpec) -> asyncio.Future[Task]:
        if spec.HasField("payload"):
            _parsable([spec])
        size = spec.ByteSize()
        if size > MAX_SPEC_BYTES:
            raise invalid(
                f"The task is {size:,} bytes and the limit is {MAX_SPEC_BYTES:,}: "
                "put large inputs in the repository"
            )
        request = self._filling
        if not request or request.size + size > _COALESCED_BYTES or len(request.callers) >= _COALESCED_SPECS:
            request = self._filling = self._start(StreamSubmissionsRequest(independent=True), 0)
        request.specs.append(spec)
        if "opentelemetry.trace" in sys.modules:
            _trace([request.specs[-1]])
        request.size += size
        future = asyncio.get_running_loop().create_future()
        request.callers.append(future)
        return future

    async def many(self, specs: Iterable[TaskSpec]) -> list[Task]:
        message = _parsable(specs)
        if not message.specs:
            return []
        if "opentelemetry.trace" in sys.modules:
            _trace(message.specs)
        size, room = message.ByteSize(), MAX_REQUEST_BYTES - 1024  # The rest is for the other fields.
        if len(message.specs) > MAX_BATCH_TASKS or size > room:
            raise invalid(
                f"The batch has {len(message.specs):,} tasks in {size:,} bytes, and the limits are "
                f"{MAX_BATCH_TASKS:,} tasks and {MAX_REQUEST_BYTES // MIB} MiB: split it"
            )
        future: asyncio.Future[list[Task]] = asyncio.get_running_loop().create_future()
        self._filling = None  # Later submissions must not overtake this one.
        self._start(message, size).callers.append(future)
        return await future

    async def close(self) -> None:
        if runner := self._runner:
            runner.cancel()
            await asyncio.wait([runner])
        self._fail_all(closed())

    def _start(self, message: StreamSubmissionsRequest, size: int) -> _Request:
        message.request_id, message.project = next(self._ids), self._caller.project
        request = _Request(message, size, Retrier(self._caller.gateways))
        self._enqueue(request)
        return request

    def _enqueue(self, request: _Request) -> None:
        self._deferred.pop(request, None)
        self._unsent.append(request)
        self._writable.set()
        if self._runner is None:
            self._runner = asyncio.create_task(self._run())

    async def _run(self) -> None:
        """Open streams for as long as requests wait. One that breaks while idle is opened on next use."""
        retrier = Retrier(self._caller.gateways)
        try:
            while self._unsent:
                self._project = self._project or (await self._caller.call(GetStatusRequest())).project
                error = await self._converse(retrier)
                self._take_back()
                if self._unsent:
                    await retrier.failed(error)
        except TaskyardError as error:
            self._fail_all(error)
        except Exception as error:
            self._fail_all(TaskyardError(Code.INTERNAL, f"Submitting failed with {error!r}: report this"))
        finally:
            self._runner = None

    async def _converse(self, retrier: Retrier) -> TaskyardError | grpc.aio.AioRpcError:
        """Use one stream until it ends, and give the reason."""
        call = TaskServiceStub(await retrier.connect()).StreamSubmissions(metadata=self._caller.metadata)
        try:
            # An empty request goes first, because a refusal that overtakes a large write is lost.
            with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                await call.write(StreamSubmissionsRequest(request_id=next(self._ids), project=self._project))
            await call.read()
            await until_first_ends(self._read(call, retrier), self._write(call))
        except (TaskyardError, grpc.aio.AioRpcError) as error:
            return error
        finally:
            call.cancel()
        return unavailable(f"The gateway at {retrier.address} ended the stream: try again")

    async def _write(self, call: _Call) -> None:
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while True:
                while not self._unsent or self._sent_bytes >= _IN_FLIGHT_BYTES:
                    self._writable.clear()
                    await self._writable.wait()
                request = self._unsent.popleft()
                if request is self._filling:
                    self._filling = None
                if not all(caller.cancelled() for caller in request.callers):
                    self._sent[request.message.request_id] = request
                    self._sent_bytes += request.size
                    await call.write(request.message)
        await asyncio.Future()  # The stream has ended, and the reader is about to say why.

    async def _read(self, call: _Call, retrier: Retrier) -> None:
        while isinstance(response := await call.read(), StreamSubmissionsResponse):
            if response.refusal.code == Code.UNAVAILABLE:
                raise TaskyardError.from_refusal(response.refusal)
            retrier.progressed()
            request = self._sent[response.request_id]
            if response.refusal.code:
                self._refused(request, TaskyardError.from_refusal(response.refusal))
            else:
                self._answer(request, response)
            self._sent_bytes -= self._sent.pop(response.request_id).size
            if self._unsent:
                self._writable.set()

    def _answer(self, request: _Request, response: StreamSubmissionsResponse) -> None:
        # Parsing copies of what they share takes half the time of constructing each task.
        shared = Task(
            project=self._project,
            status=TASK_STATUS_PENDING,
            phase=TASK_PHASE_QUEUED,
            created_at=response.created_at,
        )
        copies = ListTasksResponse(tasks=[shared]).SerializeToString() * len(request.specs)
        tasks = ListTasksResponse.FromString(copies).tasks[:]
        for task, task_id, spec in zip(tasks, response.task_ids[:], request.specs[:], strict=True):
            task.id = task_id
            task.spec.CopyFrom(spec)
        for index, phase in response.phases.items():
            tasks[index].phase = phase
        for index, refusal in response.refusals.items():
            if not request.callers[index].done():
                request.callers[index].set_exception(SpecRefused.from_refusal(refusal))
        outcomes: list[Any] = tasks if request.message.independent else [tasks]
        for caller, outcome in zip(request.callers, outcomes, strict=True):
            if not caller.done():
                caller.set_result(outcome)

    def _refused(self, request: _Request, error: TaskyardError) -> None:
        try:
            delay = request.retrier.delay(error)
        except TaskyardError:
            # Only a refusal for overload can come without a look at what is stored.
            request.in_doubt &= error.code is Code.RESOURCE_EXHAUSTED
            request.fail(error)
        else:
            request.message.resent = True
            self._deferred[request] = asyncio.get_running_loop().call_later(delay, self._enqueue, request)

    def _take_back(self) -> None:
        for request in reversed(self._sent.values()):
            request.in_doubt = request.message.resent = True
            self._unsent.appendleft(request)
        self._sent.clear()
        self._sent_bytes = 0

    def _fail_all(self, error: TaskyardError) -> None:
        self._take_back()
        for timer in self._deferred.values():
            timer.cancel()
        for request in (*self._unsent, *self._deferred):
            request.fail(error)
        self._unsent.clear()
        self._deferred.clear()
        self._filling = None


class SpecRefused(TaskyardError):
    """One spec of a coalesced request was certainly not stored, so it can go in a new request."""


def _parsable(specs: Iterable[TaskSpec]) -> StreamSubmissionsRequest:
    """A request that the gateway can parse. One that it cannot would end the stream for every caller."""
    try:
        return StreamSubmissionsRequest.FromString(StreamSubmissionsRequest(specs=specs).SerializeToString())
    except ProtobufError:
        raise invalid(f"A payload is nested more than {MAX_JSON_DEPTH} levels deep: flatten it") from None


def _trace(specs: Iterable[TaskSpec]) -> None:
    span = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
    if span.is_valid:
        parent = f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
        for spec in specs:
            spec.trace_parent = spec.trace_parent or parent
