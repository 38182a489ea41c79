"""The gateway's metrics. They are counted in the handlers, so they cover gRPC and HTTP alike."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

from google.protobuf.message import Message
from prometheus_client.core import Metric

from taskyard.errors import TaskyardError
from taskyard.home import Home
from taskyard.v1.artifact_service_pb2 import UploadArtifactRequest
from taskyard.v1.task_service_pb2 import StreamSubmissionsRequest, WaitTaskRequest
from taskyard_common.service.metrics import CALL_SECONDS, Histogram, counter, gauge, histogram, serve_metrics
from taskyard_common.settings import Settings
from taskyard_gateway.access.control import Access
from taskyard_gateway.access.grants import Grant
from taskyard_gateway.handlers.base import Handlers, Send
from taskyard_gateway.upstream.schedulers import Schedulers


class CountingHandlers(Handlers):
    def __init__(self, settings: Settings, access: Access, schedulers: Schedulers) -> None:
        super().__init__(settings, access, schedulers)
        self._ended: Counter[tuple[str, str]] = Counter()
        self._open: Counter[str] = Counter()
        self._seconds: defaultdict[str, Histogram] = defaultdict(partial(Histogram, CALL_SECONDS))

    def serve_metrics(self, address: str, home: Home) -> None:
        serve_metrics(address, "gateway", home, self._measure)

    async def authorise(self, request_type: type[Message], secret: str) -> Grant:
        try:
            return await super().authorise(request_type, secret)
        except TaskyardError as error:
            self._ended[_method(request_type), error.code.name] += 1
            raise

    async def call(self, request: Message, grant: Grant, secret: str) -> bytes:
        with self._counting(type(request), timed=not isinstance(request, WaitTaskRequest)):
            return await super().call(request, grant, secret)

    async def stream(self, request: Message, grant: Grant, secret: str, send: Send) -> None:
        with self._counting(type(request)):
            await super().stream(request, grant, secret, send)

    async def upload(
        self, requests: AsyncIterator[UploadArtifactRequest], grant: Grant, secret: str
    ) -> bytes:
        with self._counting(UploadArtifactRequest):
            return await super().upload(requests, grant, secret)

    async def to_leader(self, request: Any, grant: Grant) -> asyncio.Future[bytes]:
        if not isinstance(request, StreamSubmissionsRequest):
            return await super().to_leader(request, grant)
        began = monotonic()

        def count(answer: asyncio.Future[bytes]) -> None:
            with (
                suppress(TaskyardError, asyncio.CancelledError),
                self._counting(StreamSubmissionsRequest, True, began),
            ):
                answer.result()

        try:
            answer = await super().to_leader(request, grant)
        except TaskyardError as error:
            self._ended[_method(StreamSubmissionsRequest), error.code.name] += 1
            raise
        answer.add_done_callback(count)
        return answer

    @contextmanager
    def _counting(self, request_type: type[Message], timed: bool = False, began: float = 0) -> Iterator[None]:
        method, code, began = _method(request_type), "INTERNAL", began or monotonic()
        self._open[method] += 1
        try:
            yield
            code = "OK"
        except TaskyardError as error:
            code = error.code.name
            raise
        except asyncio.CancelledError:
            code = "CANCELLED"
            raise
        finally:
            self._open[method] -= 1
            self._ended[method, code] += 1
            if timed:
                self._seconds[method].observe(monotonic() - began)

    async def _measure(self) -> list[Metric]:
        link = self.schedulers.link
        return [
            gauge("gateway_linked", "1 while the gateway is linked to a leader.", link is not None),
            gauge("gateway_nodes", "Nodes that are connected through it.", len(link.nodes) if link else 0),
            gauge("gateway_open_requests", "Calls and streams that are open.", self._open, "method"),
            counter("gateway_requests_total", "Requests that ended.", self._ended, "method", "code"),
            histogram("gateway_request_seconds", "The time to an answer.", self._seconds, "method"),
        ]


def _method(request_type: type[Message]) -> str:
    return request_type.__name__.removesuffix("Request")
