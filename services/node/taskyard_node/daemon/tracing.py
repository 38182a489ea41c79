"""A span for each run, from its assignment until the scheduler has answered its result."""

from opentelemetry.trace import Span, SpanKind

from taskyard.v1.node_service_pb2 import Assignment, ConnectResponse
from taskyard_common.service.tracing import Tracer, set_error, set_failure, set_usage, trace_parent_of
from taskyard_node.attempts.resources import NodeResources


class RunSpans:
    def __init__(self, tracer: Tracer, resources: NodeResources) -> None:
        self._tracer, self._resources = tracer, resources
        self._open: dict[str, Span] = {}

    def receive(self, response: ConnectResponse) -> None:
        """Sees each message before the node does."""
        for token in response.accepted:
            if span := self._open.pop(token, None):
                if report := self._resources.reports.unacknowledged.get(token):
                    set_usage(span, report.usage)
                    if report.HasField("failure") and not report.unstarted:
                        set_failure(span, report.failure)
                span.end()
        for token in (*response.refused, *response.cancels):
            if span := self._open.pop(token, None):
                set_error(span, "dropped")
                span.end()
        for assignment in response.assignments:
            self._start(assignment)

    def _start(self, assignment: Assignment) -> None:
        about: dict[str, str | int] = {
            "taskyard.task.id": assignment.task_id,
            "taskyard.project": assignment.project,
            "taskyard.executor": assignment.executor,
            "taskyard.run": assignment.run,
            "taskyard.node.id": self._resources.state.node_id,
        }
        spec = assignment.spec
        span = self._open[assignment.attempt_token] = self._tracer.start(
            "run", spec.trace_parent, about, SpanKind.CONSUMER, task_id=assignment.task_id
        )
        spec.trace_parent = trace_parent_of(span)  # From here it reaches the agent, as TRACEPARENT.
