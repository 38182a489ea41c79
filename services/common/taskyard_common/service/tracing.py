"""OpenTelemetry spans. A task's spec carries its context, so any process can add to the task's trace."""

import hashlib
import importlib
import logging
import os

import structlog
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import Attributes

from taskyard import __version__
from taskyard._support.enums import word
from taskyard.v1.task_pb2 import Failure, Usage

log = structlog.get_logger()

_W3C = TraceContextTextMapPropagator()


class Tracer:
    def __init__(self, service: str, protocol: str) -> None:
        logging.getLogger("opentelemetry").addHandler(_ToServiceLog(service))
        exporter = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter")
        own = {"service.version": __version__}
        if not os.environ.get("OTEL_SERVICE_NAME"):
            own["service.name"] = f"taskyard-{service}"
        self._ids = _Ids()
        # It is not made the global provider, which belongs to a `python` executor's code. It flushes at exit.
        provider = TracerProvider(resource=Resource.create(own), id_generator=self._ids)
        provider.add_span_processor(BatchSpanProcessor(exporter.OTLPSpanExporter()))
        self._tracer = provider.get_tracer("taskyard", __version__)

    def start(
        self,
        name: str,
        parent: Span | str,
        attributes: Attributes = None,
        kind: SpanKind = SpanKind.INTERNAL,
        at: float | None = None,
        task_id: str = "",
    ) -> Span:
        """The parent may be a traceparent. With none, the spans that name one task share a trace."""
        context = _context_of(parent) if isinstance(parent, str) else set_span_in_context(parent, Context())
        self._ids.task_id = task_id
        return self._tracer.start_span(name, context, kind, attributes, start_time=nanoseconds(at))


class _Ids(RandomIdGenerator):
    task_id = ""

    def generate_trace_id(self) -> int:
        if not self.task_id:
            return super().generate_trace_id()
        return int.from_bytes(hashlib.sha256(self.task_id.encode()).digest()[:16])


class _ToServiceLog(logging.Handler):
    def __init__(self, service: str) -> None:
        super().__init__(logging.WARNING)
        self._service = service

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("tracing has a fault", cause=record.getMessage(), service=self._service)


def _context_of(trace_parent: str) -> Context:
    return _W3C.extract({"traceparent": trace_parent}, Context())


def is_trace_parent(text: str) -> bool:
    return bool(text) and get_current_span(_context_of(text)).get_span_context().is_valid


def trace_parent_of(span: Span) -> str:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, set_span_in_context(span, Context()))
    return carrier.get("traceparent", "")


def nanoseconds(moment: float | None) -> int | None:
    return None if moment is None else round(moment * 1e9)


def set_error(span: Span, kind: str) -> None:
    """Only the kind: a message may quote a prompt or an agent's output."""
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, kind)


def set_failure(span: Span, failure: Failure) -> None:
    set_error(span, word(failure, "code"))


def set_usage(span: Span, usage: Usage) -> None:
    span.set_attributes({f"taskyard.usage.{field.name}": amount for field, amount in usage.ListFields()})
