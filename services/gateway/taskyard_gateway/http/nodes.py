"""The node protocol for nodes without gRPC."""

import asyncio

from starlette.responses import Response

from taskyard._support.limits import PROTOCOL_VERSION
from taskyard._support.protojson import from_dict
from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError, invalid, quoted
from taskyard.redaction import ANSWER_FIELDS, guesser
from taskyard.v1.http_pb2 import NodeCall
from taskyard.v1.node_service_pb2 import AttemptRef, ConnectRequest, ConnectResponse, Register
from taskyard_gateway import fields, nodes
from taskyard_gateway.handlers import Handlers
from taskyard_gateway.http.exchange import Exchange
from taskyard_gateway.http.node_proxy import LEASE_SECONDS, NodeProxy
from taskyard_gateway.http.replies import convert

_HEARTBEAT_SECONDS = 8
_POLL_SECONDS = 25
_HANDED_ON = ANSWER_FIELDS | {"taskyard.v1.Checkpoint.note"}


class PollingNodes:
    def __init__(self, handlers: Handlers) -> None:
        self._handlers = handlers
        # By token and node id, so that no token reaches another's assignments.
        self._proxies: dict[tuple[str, str], tuple[NodeProxy, asyncio.Task[None]]] = {}

    async def proxy_for(self, exchange: Exchange, call: NodeCall, anew: bool) -> NodeProxy:
        await self._handlers.schedulers.leader()  # From here on nothing waits, so no two calls both register.
        key = (exchange.grant.token.id, call.node_id)
        known = self._proxies.get(key)
        if known is not None and known[0].ended is None and not anew:
            return known[0]
        if not call.HasField("offer"):
            message = f"This gateway does not know node {quoted(call.node_id)}: call again with `offer`"
            raise TaskyardError(Code.FAILED_PRECONDITION, message, reason="NOT_REGISTERED")
        held = {*call.held, *(result.attempt_token for result in call.results)}
        register = Register(
            protocol_version=PROTOCOL_VERSION,
            offer=call.offer,
            held=(AttemptRef(attempt_token=token) for token in held),
            reconnected=not anew,
        )
        first = ConnectRequest(register=register)
        stream = await nodes.register(self._handlers, exchange.grant, first, LEASE_SECONDS)
        proxy = NodeProxy(stream, call.offer, held)
        running = asyncio.create_task(proxy.run(self._handlers.access, exchange.secret))
        self._proxies[key] = (proxy, running)
        running.add_done_callback(lambda _: self._forget(key, proxy))
        return proxy

    def _forget(self, key: tuple[str, str], proxy: NodeProxy) -> None:
        if key in self._proxies and self._proxies[key][0] is proxy:
            del self._proxies[key]


async def _read(exchange: Exchange) -> NodeCall:
    exchange.from_url()
    data, size = await exchange.json()

    def parse() -> NodeCall:
        call = from_dict(data, NodeCall())
        for report in (*call.updates, *call.results):
            guesser.message(report, spare=_HANDED_ON)
        return call

    call = await convert(size, parse)
    if data.get("held") is None:
        raise invalid('The body does not say which attempts the node has: give "held", as [] for none')
    call.node_id = call.node_id or call.offer.id
    fields.name("node_id", call.node_id)
    if call.HasField("offer"):
        if call.offer.id not in ("", call.node_id):
            raise invalid("node_id and offer.id differ: keep one")
        call.offer.id, call.offer.slots = call.node_id, call.offer.slots or 1
    if not all(result.task_id and result.attempt_token for result in call.results):
        raise invalid(
            "A result does not name its attempt: give task_id and attempt_token from the assignment"
        )
    return call


async def _pass_on(
    exchange: Exchange, call: NodeCall, anew: bool = False, poll: bool = False
) -> ConnectResponse:
    wait = min(seconds(call.wait), _POLL_SECONDS) if call.HasField("wait") else _POLL_SECONDS
    for last_try in (False, False, True):
        proxy = await exchange.app.nodes.proxy_for(exchange, call, anew)
        try:
            answer = await (exchange.while_wanted(proxy.poll(call, wait)) if poll else proxy.report(call))
            break
        except TaskyardError as error:
            # The node's stream moved to another gateway, or the leader changed, as this call arrived.
            moved = proxy.ended is not None and error.code in (Code.ABORTED, Code.UNAVAILABLE)
            if last_try or not moved:
                raise
    proxy.add_news(call, answer)
    return answer


async def register(exchange: Exchange) -> Response:
    call = await _read(exchange)
    if not call.HasField("offer"):
        raise invalid("The body has no `offer`: say which executors the node has")
    answer = await _pass_on(exchange, call, anew=True)
    answer.registered.protocol_version = PROTOCOL_VERSION
    answer.registered.heartbeat_interval.seconds = _HEARTBEAT_SECONDS
    return await exchange.answer(answer)


async def report(exchange: Exchange) -> Response:
    return await exchange.answer(await _pass_on(exchange, await _read(exchange)))


async def poll(exchange: Exchange) -> Response:
    return await exchange.answer(await _pass_on(exchange, await _read(exchange), poll=True))


async def append_logs(exchange: Exchange) -> Response:
    request = await exchange.request()
    await convert(request.ByteSize(), lambda: guesser.message(request))
    return await exchange.answer(await exchange.call(request))
