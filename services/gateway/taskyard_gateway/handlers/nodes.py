"""Joining a node's stream to the leader."""

from collections.abc import AsyncIterator

import structlog

from taskyard._support.concurrency import until_first_ends
from taskyard.v1.node_service_pb2 import ConnectRequest
from taskyard_gateway.access.grants import Grant
from taskyard_gateway.handlers.base import Handlers, Send, decode
from taskyard_gateway.upstream.link import NodeStream
from taskyard_gateway.validation.node_messages import check_register, sanitise

log = structlog.get_logger()


async def register(
    handlers: Handlers, grant: Grant, first: ConnectRequest, lease_seconds: float = 0
) -> NodeStream:
    """Open a node's stream with its first message. The caller closes it."""
    check_register(first)
    sanitise(first, first.ByteSize())
    stream = (await handlers.schedulers.leader()).open_node()
    stream.send(first.SerializeToString(), grant.caller, lease_seconds)
    return stream


def forward(stream: NodeStream, request: ConnectRequest, size: int) -> None:
    request.ClearField("register")
    sanitise(request, size)
    stream.send(request.SerializeToString())


async def serve_node(handlers: Handlers, secret: str, requests: AsyncIterator[bytes], send: Send) -> None:
    first = decode(ConnectRequest, await anext(requests, b""))
    stream = await register(handlers, await handlers.authorise(ConnectRequest, secret), first)
    node_log = log.bind(node=first.register.offer.id, name=first.register.offer.name)

    async def read() -> None:
        async for encoded in requests:
            forward(stream, decode(ConnectRequest, encoded), len(encoded))

    async def write() -> None:
        while True:
            await send(await stream.receive())

    node_log.info("node connected")
    try:
        await until_first_ends(read(), write(), handlers.access.watch(secret))
    finally:
        stream.close()
        node_log.info("node disconnected")
