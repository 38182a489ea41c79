"""The control stream: registration, heartbeats, the lease, and reconnection."""

import asyncio
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import NoReturn

import structlog

from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import PROTOCOL_VERSION
from taskyard._support.times import seconds
from taskyard._transport.channels import backoff
from taskyard.errors import Code, TaskyardError, failed_precondition, unavailable
from taskyard.v1.node_service_pb2 import (
    ConnectRequest,
    ConnectResponse,
    Heartbeat,
    Lease,
    LocalRepositories,
    NodeOffer,
    Register,
)
from taskyard_common.service.outbox import Outbox
from taskyard_node.connection.gateways import Gateway, GatewayPool
from taskyard_node.daemon.node import Node

import grpc  # isort: skip  # After transport, which sets its environment.

log = structlog.get_logger()

# The rest of a lease is the time that pausing may take.
_USABLE_LEASE = 0.9
# A gateway can answer pings and still be cut off from the scheduler. Another may not be.
_UNANSWERED_SECONDS = 10
# A node's own late registration can evict it once. This many in a minute mean two nodes share an id.
_DUPLICATE_EVICTIONS = 8
_REFUSALS = (Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION, Code.ALREADY_EXISTS)


class ControlStream:
    def __init__(self, gateways: GatewayPool, node: Node, offer: NodeOffer) -> None:
        self._gateways, self._node, self._offer = gateways, node, offer
        self._expiry: asyncio.TimerHandle | None = None
        self._local = LocalRepositories()
        self._evictions: deque[float] = deque(maxlen=_DUPLICATE_EVICTIONS)
        self._sent_at: dict[int, float] = {}
        self._outbox: Outbox[ConnectRequest] | None = None
        self._received = self._beats = 0
        self._registered = self._ever_registered = False

    async def run(self) -> NoReturn:
        waits, complained = backoff(), False
        while True:
            gateway, self._registered = self._gateways.current, False
            try:
                await self._converse(gateway)
            except (grpc.aio.AioRpcError, TaskyardError) as raised:
                error = gateway.explain(raised)
            self._raise_if_fatal(error, gateway)
            if self._registered:
                waits = backoff()
            if self._registered or not complained:
                log.warning("disconnected", gateway=gateway.address, cause=error.message)
            complained = True
            self._gateways.fail_over()
            await asyncio.sleep(next(waits))

    def _raise_if_fatal(self, error: TaskyardError, gateway: Gateway) -> None:
        if error.code in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED):
            raise TaskyardError(
                error.code,
                f"The gateway at {gateway.address} refused this node ({error.message}): set "
                "TASKYARD_NODE_TOKEN to a token from `taskyard token create --permission node`",
            )
        if error.code in _REFUSALS and not self._registered:
            raise error
        if error.code is Code.ABORTED:
            self._evictions.append(monotonic())
            if len(self._evictions) == _DUPLICATE_EVICTIONS and monotonic() - self._evictions[0] < 60:
                raise failed_precondition(
                    f"Another node has the id {self._offer.id}: if its state folder was copied, "
                    "delete the file `id` in the copy"
                )

    async def _converse(self, gateway: Gateway) -> NoReturn:
        call = gateway.nodes.Connect(metadata=gateway.metadata)

        async def read() -> ConnectResponse:
            response = await call.read()
            if not isinstance(response, ConnectResponse):
                raise unavailable("The gateway closed the stream")
            return response

        async def write(request: ConnectRequest) -> None:
            # A write to a broken stream says only that it broke. The next read says why.
            with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                await call.write(request)

        async def listen() -> None:
            while True:
                self._receive(await read())

        try:
            self._sent_at, self._received, self._beats = {0: monotonic()}, 0, 0
            register = Register(
                protocol_version=PROTOCOL_VERSION,
                offer=self._offer,
                held=self._node.held(),
                reconnected=self._ever_registered,
            )
            async with asyncio.timeout(_UNANSWERED_SECONDS):
                await write(ConnectRequest(register=register))
                first = await read()
            outbox = self._outbox = self._node.open_stream()
            self._registered = self._ever_registered = True
            self._receive(first)
            if self._local.repositories:
                self.tell_repositories(self._local)
            log.info("registered", node_id=self._offer.id, name=self._offer.name, gateway=gateway.address)
            interval = seconds(first.registered.heartbeat_interval)
            await until_first_ends(listen(), outbox.pump(write), self._send_heartbeats(interval))
        except TimeoutError:
            pass
        finally:
            self._outbox = None
            self._node.close_stream()
            call.cancel()
        raise unavailable("The gateway stopped answering")

    async def _send_heartbeats(self, interval: float) -> None:
        """Returns when too many heartbeats are unanswered."""
        while len(self._sent_at) <= max(4, _UNANSWERED_SECONDS / interval):
            await asyncio.sleep(interval)
            self.beat()

    def tell_repositories(self, local: LocalRepositories) -> None:
        self._local = local
        self.beat(local)

    def beat(self, local: LocalRepositories | None = None) -> None:
        if self._outbox is None:
            return
        self._beats += 1
        self._sent_at[self._beats] = monotonic()
        heartbeat = Heartbeat(
            number=self._beats,
            held=self._node.held(),
            assignments_received=self._received,
            completed=self._node.completed,
            warm=self._node.warm(),
            local=local,
        )
        self._outbox.batch(heartbeat.ByteSize()).heartbeat.CopyFrom(heartbeat)

    @property
    def connected(self) -> bool:
        return self._outbox is not None

    @property
    def answered(self) -> bool:
        """Whether the scheduler has dealt with all that was sent up to the latest heartbeat."""
        return self.connected and not self._sent_at

    def _receive(self, response: ConnectResponse) -> None:
        self._received += len(response.assignments)
        self._node.receive(response)
        # After the cancels, so that a superseded attempt never wakes.
        if response.HasField("lease"):
            self._renew(response.lease)

    def _renew(self, lease: Lease) -> None:
        sent_at = self._sent_at.get(lease.heartbeat_number)
        if sent_at is None:
            return
        self._sent_at = {
            number: at for number, at in self._sent_at.items() if number > lease.heartbeat_number
        }
        left = sent_at + _USABLE_LEASE * seconds(lease.duration) - monotonic()
        if left > 0:
            if self._expiry:
                self._expiry.cancel()
            self._expiry = asyncio.get_running_loop().call_later(left, self._node.pause)
            self._node.resume()
