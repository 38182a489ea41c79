"""Traces through real processes, to a collector on loopback."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider

from taskyard import TaskSpec
from taskyard._transport.channels import bearer, open_channel
from taskyard.home import Home
from taskyard.v1.task_service_pb2 import SubmitTaskRequest
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub
from tests.gateway.http.support import connect, ok
from tests.observability.scraping import Scrape
from tests.support.calls import echo
from tests.support.waiting import PATIENCE, eventually
from tests.support.yard import Yard, free_address

NODE = """
isolation = "host"
[executors.echo]
kind = "echo"
[executors.sh]
kind = "cmd"
argv = ["sh"]
"""


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.received = []

    def Export(self, request, context):
        for each in request.resource_spans:
            service = attributes(each.resource)["service.name"]
            self.received += [(service, span) for scope in each.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()

    def spans(self, trace_id):
        found = [span for _, span in self.received if span.trace_id.hex() == trace_id]
        return sorted(found, key=lambda span: span.start_time_unix_nano)

    async def trace(self, trace_id, count):
        await eventually(lambda: len(self.spans(trace_id)) >= count, f"{count} spans")
        return self.spans(trace_id)

    async def tree(self, trace_id, count):
        """Each span's service, name and parent; a parent from elsewhere goes by its id."""
        spans = await self.trace(trace_id, count)
        names = {span.span_id: span.name for span in spans}
        return sorted(
            (service, span.name, names.get(span.parent_span_id, span.parent_span_id.hex()))
            for service, span in self.received
            if span in spans
        )


def attributes(thing):
    return {each.key: each.value.ListFields()[0][1] for each in thing.attributes}


def whole_trace(caller):
    return [
        ("taskyard-gateway", "submit", caller),
        ("taskyard-node", "run", "submit"),
        ("taskyard-scheduler", "attempt", "task"),
        ("taskyard-scheduler", "pending", "task"),
        ("taskyard-scheduler", "task", "submit"),
    ]


@pytest.fixture(scope="module")
def collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    collector.address = free_address()
    server.add_insecure_port(collector.address)
    server.start()
    yield collector
    server.stop(None).wait()


@pytest.fixture(scope="module")
def yard(collector, tmp_path_factory):
    with Yard(tmp_path_factory.mktemp("yard")) as yard:
        yard.env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.address}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
        yard.scheduler = yard.start_scheduler(wait=False)
        yard.gateway = yard.start_gateway(wait=False, metrics_listen=free_address())
        yard.start_node(NODE)
        yield yard
        print(yard.log_tails())


async def test_a_trace_runs_from_the_callers_span_to_the_agents_environment(yard, collector):
    async with yard.client() as client:
        with TracerProvider().get_tracer("test").start_as_current_span("caller") as caller:
            task = await client.submit(TaskSpec(executor="sh", prompt='printf %s "$TRACEPARENT" # private'))
        task = await client.wait(task.id, PATIENCE)
    context = caller.get_span_context()
    trace_id = f"{context.trace_id:032x}"
    assert await collector.tree(trace_id, 5) == whole_trace(f"{context.span_id:016x}")
    spans = {span.name: span for span in collector.spans(trace_id)}
    assert task.result.output.split("-")[1:3] == [trace_id, spans["run"].span_id.hex()]
    assert attributes(spans["task"]) == {
        "taskyard.task.id": task.id,
        "taskyard.project": "default",
        "taskyard.executor": "sh",
        "taskyard.status": "completed",
    }
    assert abs(spans["task"].end_time_unix_nano - task.finished_at.ToNanoseconds()) < 10_000
    assert "private" not in str(spans)
    assert Scrape(yard.gateway).sum("gateway_requests_total", method="StreamSubmissions", code="OK") >= 1


async def test_metadata_and_headers_are_continued_with_their_choice_of_sampling(yard, collector):
    unsampled, by_grpc, by_http = (digit * 32 for digit in "123")
    caller = "a" * 16
    async with open_channel(yard.address, Home(yard.home)) as channel, yard.client() as client:
        for trace_id, flags in ((unsampled, "00"), (by_grpc, "01")):
            request = SubmitTaskRequest(spec=echo("hi", trace_parent="nonsense"))
            metadata = (*bearer(yard.token), ("traceparent", f"00-{trace_id}-{caller}-{flags}"))
            await client.wait((await TaskServiceStub(channel).SubmitTask(request, metadata=metadata)).task.id)
    async with connect(yard.http_address, yard.token) as http:
        headers = {"Traceparent": f"00-{by_http}-{caller}-01"}
        ok(await http.post("/api/tasks", json={"executor": "echo", "prompt": "hi"}, headers=headers), 201)
    for trace_id in (by_grpc, by_http):
        assert await collector.tree(trace_id, 5) == whole_trace(caller)
    assert not collector.spans(unsampled)


async def test_a_task_that_outlives_its_scheduler_has_a_whole_trace_with_each_attempt(yard, collector):
    async with yard.client() as client:
        spec = TaskSpec(executor="sh", prompt='[ "$TASKYARD_ATTEMPT" = 2 ]', approval=True)
        task = await client.submit(spec)
        yard.scheduler.kill()
        yard.scheduler.start().wait_for("leading")
        await client.status()
        await client.approve(task.id)
        task = await client.wait(task.id, PATIENCE)
    spans = await collector.trace(task.spec.trace_parent.split("-")[1], 8)
    errors = {
        name: [attributes(span).get("error.type") for span in spans if span.name == name]
        for name in ("submit", "task", "pending", "attempt", "run")
    }
    assert errors == {
        "submit": [None],
        "task": [None],
        "pending": [None, None],
        "attempt": ["executor_failed", None],
        "run": ["executor_failed", None],
    }
    assert [event.name for span in spans for event in span.events] == ["approved"]


async def test_a_task_that_no_call_submitted_has_one_trace_too(yard, collector):
    async with yard.client() as client:
        first = await client.wait((await client.submit(echo("hi"))).id, PATIENCE)
        follow_up = (await client.amend(first.id, "again")).task

    def own():
        return [
            span for _, span in collector.received if attributes(span).get("taskyard.task.id") == follow_up.id
        ]

    await eventually(lambda: len(own()) == 4)
    assert len({span.trace_id for span in own()}) == 1


def test_variables_that_cannot_be_followed_stop_no_service(yard):
    node = yard.start_node(NODE, env={"OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"})
    assert "traces are off" in node.output() and "Traceback" not in node.output()
    node.kill()
