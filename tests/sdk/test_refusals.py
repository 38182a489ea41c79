"""Answers that a real gateway gives only at moments that a test cannot choose, from a scripted one."""

import asyncio
import hashlib
import time
import uuid

import pytest

from taskyard import AsyncClient, Code, TaskyardError
from taskyard._support.limits import MAX_REQUEST_BYTES, MIB
from taskyard.errors import overloaded, unavailable
from taskyard.home import Home
from taskyard.v1 import artifact_service_pb2_grpc, fleet_service_pb2_grpc, task_service_pb2_grpc
from taskyard.v1.artifact_service_pb2 import DownloadArtifactResponse
from taskyard.v1.fleet_service_pb2 import GetStatusResponse
from taskyard.v1.task_service_pb2 import GetTaskResponse, StreamSubmissionsResponse
from taskyard_common.service.grpc_server import abort, new_server
from tests.support.calls import echo, refusal
from tests.support.waiting import eventually


class ScriptedGateway(
    task_service_pb2_grpc.TaskServiceServicer,
    fleet_service_pb2_grpc.FleetServiceServicer,
    artifact_service_pb2_grpc.ArtifactServiceServicer,
):
    """Each request takes the next of `errors`: an error, errors by index, or None. Then all succeed."""

    def __init__(self):
        self.errors, self.requests = [], []
        self.answering = asyncio.Event()
        self.answering.set()

    def _next(self, request):
        self.requests.append(request)
        return self.errors.pop(0) if self.errors else None

    async def GetStatus(self, request, context):
        return GetStatusResponse(project="own")

    async def GetTask(self, request, context):
        if error := self._next(request):
            await abort(context, error)
        return GetTaskResponse(task={"id": request.id})

    ApproveTask = GetTask

    async def DownloadArtifact(self, request, context):
        yield DownloadArtifactResponse(artifact={"sha256": hashlib.sha256(b"good").hexdigest()}, data=b"bad")

    async def StreamSubmissions(self, requests, context):
        waiting = asyncio.Queue()

        async def read():
            async for request in requests:
                waiting.put_nowait(self._answer(request, self._next(request) if request.specs else None))

        self.reader = asyncio.create_task(read())
        while response := await waiting.get():
            await self.answering.wait()
            yield response

    def _answer(self, request, error):
        if isinstance(error, TaskyardError):
            return StreamSubmissionsResponse(request_id=request.request_id, refusal=error.to_refusal())
        refusals = {index: each.to_refusal() for index, each in (error or {}).items()}
        ids = ["" if index in refusals else str(uuid.uuid4()) for index in range(len(request.specs))]
        return StreamSubmissionsResponse(request_id=request.request_id, task_ids=ids, refusals=refusals)


@pytest.fixture
async def gateway():
    gateway, server = ScriptedGateway(), new_server(MAX_REQUEST_BYTES)
    task_service_pb2_grpc.add_TaskServiceServicer_to_server(gateway, server)
    fleet_service_pb2_grpc.add_FleetServiceServicer_to_server(gateway, server)
    artifact_service_pb2_grpc.add_ArtifactServiceServicer_to_server(gateway, server)
    gateway.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    yield gateway
    await server.stop(None)


@pytest.fixture
async def client(gateway, tmp_path):
    async with AsyncClient(gateway.address, "token", home=Home(tmp_path)) as client:
        yield client


async def test_concurrent_submissions_share_a_request(gateway, client):
    tasks = await asyncio.gather(*(client.submit(echo(str(number))) for number in range(50)))
    assert [(task.project, task.spec.prompt) for task in tasks] == [("own", str(n)) for n in range(50)]
    assert [(request.independent, len(request.specs)) for request in gateway.requests] == [(True, 50)]


async def test_the_very_same_request_is_resent_after_its_hint(gateway, client):
    gateway.errors = [unavailable("No leader"), overloaded("Busy", 0.3)]
    start = time.monotonic()
    await client.submit_many([echo("a"), echo("b")])
    assert time.monotonic() - start >= 0.3
    assert [request.resent for request in gateway.requests] == [False, True, True]
    gateway.requests[0].resent = True
    assert gateway.requests == [gateway.requests[0]] * 3


async def test_one_spec_that_must_wait_goes_again_alone(gateway, client):
    gateway.errors = [{1: overloaded("Busy", 0.01)}]
    tasks = await asyncio.gather(client.submit(echo("a")), client.submit(echo("b")))
    first, second = gateway.requests
    assert all(task.id for task in tasks)
    assert [spec.prompt for spec in second.specs] == ["b"]
    assert second.request_id != first.request_id


async def test_overload_is_waited_out_only_so_long(gateway, client):
    gateway.errors = [overloaded("The backlog is full", 60)]
    assert (await refusal(client.submit(echo()))).retry_after == 60
    client.retry_for = 0.3
    gateway.errors = [overloaded("Busy", 0.05)] * 100
    assert (await refusal(client.submit(echo()))).message == "Busy"


async def test_bytes_in_flight_are_bounded(gateway, client):
    await client.submit(echo())
    gateway.requests.clear()
    gateway.answering.clear()
    submissions = asyncio.gather(*(client.submit(echo("x" * MIB)) for _ in range(20)))
    await eventually(lambda: len(gateway.requests) >= 8)
    await client.status()
    assert len(gateway.requests) == 8
    gateway.answering.set()
    assert len({task.id for task in await submissions}) == 20


async def test_only_idempotent_calls_are_retried(gateway, client):
    gateway.errors = [unavailable("No leader"), overloaded("Busy", 0.01), None, unavailable("No leader")]
    assert (await client.get("abc")).id == "abc"
    assert (await refusal(client.approve("abc"))).reason == "OUTCOME_UNKNOWN"
    assert len(gateway.requests) == 4


async def test_a_damaged_download_leaves_nothing(client, tmp_path):
    assert (await refusal(client.download("any", tmp_path / "file"))).code is Code.DATA_LOSS
    assert not list(tmp_path.iterdir())
