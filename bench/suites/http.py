"""REST submits against unary gRPC, database reads for authentication, and 1,000 watchers of events."""

import asyncio
import json
import resource
import signal
import statistics
import time
from contextlib import suppress

from bench.figures import Figure, cpu_seconds, percentile
from taskyard import TaskSpec
from taskyard._transport.channels import bearer, open_channel, split_address
from taskyard.home import Home
from taskyard.v1.task_service_pb2 import SubmitTaskRequest
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub
from tests.support.yard import Yard

SPEC = {"executor": "nowhere", "prompt": "x" * 200}
CALLERS = 32
WATCHERS = 1000


class Connection:
    """A bare client. Python's HTTP libraries cost more than the gateway does, on the same cores."""

    async def open(self, yard):
        self._head = f"HTTP/1.1\r\nHost: {yard.http_address}\r\nAuthorization: Bearer {yard.token}\r\n"
        self.reader, self.writer = await asyncio.open_connection(*split_address(yard.http_address))
        return self

    async def begin(self, line, body=""):
        described = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        self.writer.write(f"{line} {self._head}{described}\r\n{body}".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 2"), head
        return head

    async def call(self, line, body=""):
        length = (await self.begin(line, body)).partition(b"content-length: ")[2].partition(b"\r")[0]
        return json.loads(await self.reader.readexactly(int(length)))

    async def submit(self):
        return await self.call("POST /api/tasks", json.dumps(SPEC))

    async def next_event(self):
        await self.reader.readuntil(b"}\n\n")
        return time.perf_counter()


async def rate(yard, callers, count):
    """Calls a second, and the gateway's CPU time for each in microseconds."""

    async def repeat(call):
        for _ in range(count // len(callers)):
            await call()

    began, used = time.perf_counter(), cpu_seconds(yard.gateway.pid)
    await asyncio.gather(*map(repeat, callers))
    return count / (time.perf_counter() - began), 1e6 * (cpu_seconds(yard.gateway.pid) - used) / count


async def submits(yard, count):
    connections = [await Connection().open(yard) for _ in range(CALLERS)]
    async with open_channel(yard.address, Home(yard.home)) as channel:
        stub, metadata = TaskServiceStub(channel), bearer(yard.token)
        ways = {
            "REST": [each.submit for each in connections],
            "gRPC": [lambda: stub.SubmitTask(SubmitTaskRequest(spec=TaskSpec(**SPEC)), metadata=metadata)]
            * CALLERS,
        }
        runs = [{name: await rate(yard, callers, count) for name, callers in ways.items()} for _ in range(3)]
    (rest, rest_cpu), (unary, unary_cpu) = (
        map(statistics.median, zip(*(run[name] for run in runs), strict=True)) for name in ways
    )
    yield Figure("Unary gRPC submits", unary, "tasks/s", note=f"{unary_cpu:.0f} µs of gateway CPU each")
    yield Figure(
        "REST submits", rest, "tasks/s", at_least=unary, note=f"{rest_cpu:.0f} µs of gateway CPU each"
    )


async def authentication(yard, count):
    """Only a scheduler can read the database, so calls that are answered while it is frozen read nothing."""
    connection, answered = await Connection().open(yard), 0
    yard.scheduler.signal(signal.SIGSTOP)
    try:
        with suppress(TimeoutError):
            while answered < count:
                await asyncio.wait_for(connection.call("GET /api/identity"), 1)
                answered += 1
    finally:
        yard.scheduler.signal(signal.SIGCONT)
    note = f"{answered:,} of {count:,} answered with the scheduler frozen"
    yield Figure("Authenticated calls that need the database", count - answered, at_most=0, note=note)


async def watchers(yard, count):
    watching, submitter = [], await Connection().open(yard)
    for _ in range(WATCHERS):
        watching.append(connection := await Connection().open(yard))
        await connection.begin("GET /api/events")
        await connection.next_event()
    delays, used = [], cpu_seconds(yard.gateway.pid)
    for _ in range(count):
        arrivals = asyncio.gather(*(each.next_event() for each in watching))
        await asyncio.sleep(0.05)
        began = time.perf_counter()
        await submitter.submit()
        delays.append(1000 * (max(await arrivals) - began))
    cpu = 1000 * (cpu_seconds(yard.gateway.pid) - used) / count
    note = f"median {percentile(delays, 50):.0f} ms; {cpu:.0f} ms of gateway CPU an event"
    measure = f"From a submit to the last of {WATCHERS:,} watchers, at worst"
    yield Figure(measure, max(delays), "ms", at_most=250, note=note)
    for each in watching:
        each.writer.close()


async def idle(yard, seconds):
    await (await Connection().open(yard)).call("GET /healthz")
    used = cpu_seconds(yard.gateway.pid)
    await asyncio.sleep(seconds)
    yield Figure(
        "An idle gateway's CPU", 100 * (cpu_seconds(yard.gateway.pid) - used) / seconds, "%", at_most=1
    )


async def run(options):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * WATCHERS), hard))
    scale = 1 if options.quick else 5
    with Yard(options.folder, rate_limit=0) as yard:
        yard.start()
        for scenario, size in ((idle, 4), (submits, 2048), (watchers, 10), (authentication, 200)):
            async for figure in scenario(yard, size * scale):
                yield figure
