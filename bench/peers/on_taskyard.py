"""Taskyard as it ships: three processes, authentication on, durable commits, results and events kept."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from bench.peers.board import VARIABLE
from bench.peers.database import fresh_database
from bench.peers.workloads import System, Workload
from taskyard import AsyncClient, TaskSpec
from taskyard._transport.channels import bearer, open_channel
from taskyard.home import Home
from taskyard.v1.task_service_pb2 import SubmitTaskRequest
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub
from tests.support.yard import Yard

NODE_CONFIG = """
slots = {slots}

[executors.noop]
kind = "python"
function = "bench.peers.board:execute"
"""


class ThroughSdk:
    def __init__(self, client: AsyncClient, processes: dict[str, int]) -> None:
        self.client = client
        self.processes = processes

    async def submit(self, payload: str) -> None:
        await self.client.submit(TaskSpec(executor="noop", prompt=payload))

    async def submit_batch(self, payloads: list[str]) -> None:
        await self.client.submit_many([TaskSpec(executor="noop", prompt=payload) for payload in payloads])

    async def is_drained(self) -> bool:
        counts = (await self.client.status()).tasks
        return not counts.pending and not counts.processing

    async def completed(self) -> int:
        return (await self.client.status()).tasks.completed


class ThroughStubs(ThroughSdk):
    def __init__(self, client: AsyncClient, processes: dict[str, int], stub: TaskServiceStub, token: str):
        super().__init__(client, processes)
        self.stub = stub
        self.metadata = bearer(token)

    async def submit(self, payload: str) -> None:
        request = SubmitTaskRequest(spec=TaskSpec(executor="noop", prompt=payload))
        await self.stub.SubmitTask(request, metadata=self.metadata)


@asynccontextmanager
async def running(workload: Workload, folder: Path, board: Path, postgres: bool) -> AsyncIterator[System]:
    async with AsyncExitStack() as stack:
        settings, processes = {}, {}
        if postgres:
            settings["database"], processes = stack.enter_context(fresh_database(workload.database_delay))
        yard = stack.enter_context(Yard(folder, **settings)).start()
        node = yard.start_node(NODE_CONFIG.format(slots=workload.slots), env={VARIABLE: str(board)})
        processes = {
            "gateway": yard.gateway.pid,
            "scheduler": yard.scheduler.pid,
            "node": node.pid,
        } | processes
        # Named outright, so that variables set for a real installation cannot draw the load there.
        client = yard.client(address=yard.address, token=yard.token, project="default")
        await stack.enter_async_context(client)
        if workload.plain_stubs:
            channel = await stack.enter_async_context(open_channel(yard.address, Home(yard.home)))
            yield ThroughStubs(client, processes, TaskServiceStub(channel), yard.token)
        else:
            yield ThroughSdk(client, processes)
