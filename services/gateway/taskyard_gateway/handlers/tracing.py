"""A span for each submission. It goes into the specs, as the parent of all that their tasks do."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from opentelemetry.trace import Span, SpanKind

from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import TaskSpec
from taskyard.v1.task_service_pb2 import StreamSubmissionsRequest, SubmitTaskRequest, SubmitTasksRequest
from taskyard_common.service.tracing import Tracer, is_trace_parent, set_error, trace_parent_of
from taskyard_gateway.access.grants import Grant
from taskyard_gateway.handlers.base import HEADERS, Handlers


class TracingHandlers(Handlers):
    tracer: Tracer

    async def to_leader(self, request: Any, grant: Grant) -> asyncio.Future[bytes]:
        if not isinstance(request, SubmitTaskRequest | SubmitTasksRequest | StreamSubmissionsRequest):
            return await super().to_leader(request, grant)
        specs = [request.spec] if isinstance(request, SubmitTaskRequest) else request.specs
        spans = self._start(specs, request.project, getattr(request, "independent", False))
        try:
            answer = await super().to_leader(request, grant)
        except BaseException as error:
            _end(spans, error)
            raise
        answer.add_done_callback(partial(_answered, spans))
        return answer

    def _start(self, specs: Sequence[TaskSpec], project: str, independent: bool) -> list[Span]:
        """A batch shares a span for each parent. Independent specs merely travel together."""
        header = next((str(value) for key, value in HEADERS.get() or () if key == "traceparent"), "")
        spans: list[Span] = []
        children: dict[str, str] = {}
        for spec in specs:
            own = spec.trace_parent
            if independent or own not in children:
                parent = own if is_trace_parent(own) else header
                spans.append(
                    self.tracer.start("submit", parent, {"taskyard.project": project}, SpanKind.SERVER)
                )
                children[own] = trace_parent_of(spans[-1])
            spec.trace_parent = children[own]
        return spans


def _answered(spans: list[Span], answer: asyncio.Future[bytes]) -> None:
    _end(spans, asyncio.CancelledError() if answer.cancelled() else answer.exception())


def _end(spans: list[Span], error: BaseException | None) -> None:
    for span in spans:
        if error is not None:
            set_error(span, error.code.name if isinstance(error, TaskyardError) else type(error).__name__)
        span.end()
