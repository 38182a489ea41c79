"""The gateways that a node knows, and the calls that it makes beside its control stream."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from taskyard._transport.channels import backoff, bearer, open_channel, split_address
from taskyard._transport.gateways import failure_of, is_retryable
from taskyard.errors import Code, TaskyardError
from taskyard.home import Home
from taskyard.v1.artifact_service_pb2_grpc import ArtifactServiceStub
from taskyard.v1.node_service_pb2_grpc import NodeServiceStub
from taskyard.v1.secret_service_pb2_grpc import SecretServiceStub

import grpc  # isort: skip  # After transport, which sets its environment.

Answer = TypeVar("Answer")

CALL_SECONDS = 60


class Gateway:
    def __init__(self, address: str, home: Home, token: str) -> None:
        split_address(address)
        self.address = address
        self.metadata = bearer(token)
        self.channel = open_channel(address, home)
        self.nodes = NodeServiceStub(self.channel)
        self.secrets = SecretServiceStub(self.channel)
        self.artifacts = ArtifactServiceStub(self.channel)

    def explain(self, error: grpc.aio.AioRpcError | TaskyardError) -> TaskyardError:
        return error if isinstance(error, TaskyardError) else failure_of(error, self.address)


class GatewayPool:
    """Every call goes to the gateway that has the control stream."""

    def __init__(self, addresses: Sequence[str], home: Home, token: str) -> None:
        self.token = token
        self._all = [Gateway(address, home, token) for address in addresses]
        self.current = random.choice(self._all)

    def fail_over(self) -> None:
        self.current = self._all[self._all.index(self.current) - 1]

    async def call(self, ask: Callable[[Gateway], Awaitable[Answer]]) -> Answer:
        """Ask until there is an answer or a refusal, however long an outage lasts."""
        waits = backoff()
        while True:
            gateway = self.current
            try:
                return await ask(gateway)
            except (grpc.aio.AioRpcError, TaskyardError) as raised:
                error = gateway.explain(raised)
            if not is_retryable(error) and error.code is not Code.DEADLINE_EXCEEDED:
                raise error
            await asyncio.sleep(max(next(waits), error.retry_after or 0))

    async def close(self) -> None:
        for gateway in self._all:
            await gateway.channel.close()
