"""The nodes that poll this gateway over HTTP, each with a proxy that holds its stream to the leader."""

import asyncio

from taskyard._support.limits import PROTOCOL_VERSION
from taskyard.errors import Code, TaskyardError, quoted
from taskyard.v1.http_pb2 import NodeCall
from taskyard.v1.node_service_pb2 import AttemptRef, ConnectRequest, Register
from taskyard_gateway.access.grants import Grant
from taskyard_gateway.handlers import nodes
from taskyard_gateway.handlers.base import Handlers
from taskyard_gateway.handlers.node_proxy import LEASE_SECONDS, NodeProxy


class PollingNodes:
    def __init__(self, handlers: Handlers) -> None:
        self._handlers = handlers
        # By token and node id, so that no token reaches another's assignments.
        self._proxies: dict[tuple[str, str], tuple[NodeProxy, asyncio.Task[None]]] = {}

    async def proxy_for(self, grant: Grant, secret: str, call: NodeCall, restarted: bool) -> NodeProxy:
        await self._handlers.schedulers.leader()  # From here on nothing waits, so no two calls both register.
        key = (grant.token.id, call.node_id)
        known = self._proxies.get(key)
        if known is not None and known[0].ended is None and not restarted:
            return known[0]
        if not call.HasField("offer"):
            message = f"This gateway does not know node {quoted(call.node_id)}: call again with `offer`"
            raise TaskyardError(Code.FAILED_PRECONDITION, message, reason="NOT_REGISTERED")
        held = {*call.held, *(result.attempt_token for result in call.results)}
        register = Register(
            protocol_version=PROTOCOL_VERSION,
            offer=call.offer,
            held=(AttemptRef(attempt_token=token) for token in held),
            reconnected=not restarted,
        )
        first = ConnectRequest(register=register)
        stream = await nodes.register(self._handlers, grant, first, LEASE_SECONDS)
        proxy = NodeProxy(stream, call.offer, held)
        running = asyncio.create_task(proxy.run(self._handlers.access, secret))
        self._proxies[key] = (proxy, running)
        running.add_done_callback(lambda _: self._forget(key, proxy))
        return proxy

    def _forget(self, key: tuple[str, str], proxy: NodeProxy) -> None:
        if key in self._proxies and self._proxies[key][0] is proxy:
            del self._proxies[key]
