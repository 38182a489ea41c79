"""The node protocol for nodes without gRPC."""

from starlette.responses import Response

from taskyard._support.limits import PROTOCOL_VERSION
from taskyard._support.protojson import from_dict
from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError, invalid
from taskyard.redaction import ANSWER_FIELDS, guesser
from taskyard.v1.http_pb2 import NodeCall
from taskyard.v1.node_service_pb2 import ConnectResponse
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.log_redaction import redact_logs
from taskyard_gateway.http.plumbing.replies import offload
from taskyard_gateway.validation import fields

_HEARTBEAT_SECONDS = 8
_POLL_SECONDS = 25
# These reach later tasks and attempts, so they are stored unredacted.
_UNREDACTED = ANSWER_FIELDS | {"taskyard.v1.Checkpoint.note"}


async def _read(exchange: Exchange) -> NodeCall:
    exchange.from_url()
    data, size = await exchange.json()

    def parse() -> NodeCall:
        call = from_dict(data, NodeCall())
        for report in (*call.updates, *call.results):
            guesser.message(report, spare=_UNREDACTED)
        return call

    call = await offload(size, parse)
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


async def _forward(
    exchange: Exchange, call: NodeCall, restarted: bool = False, poll: bool = False
) -> ConnectResponse:
    wait = min(seconds(call.wait), _POLL_SECONDS) if call.HasField("wait") else _POLL_SECONDS
    for last_try in (False, False, True):
        proxy = await exchange.shared.nodes.proxy_for(exchange.grant, exchange.secret, call, restarted)
        try:
            answer = await (exchange.while_connected(proxy.poll(call, wait)) if poll else proxy.report(call))
            break
        except TaskyardError as error:
            # The node's stream moved to another gateway, or the leader changed, as this call arrived.
            moved = proxy.ended is not None and error.code in (Code.ABORTED, Code.UNAVAILABLE)
            if last_try or not moved:
                raise
    proxy.add_queued(call, answer)
    return answer


async def register(exchange: Exchange) -> Response:
    call = await _read(exchange)
    if not call.HasField("offer"):
        raise invalid("The body has no `offer`: say which executors the node has")
    answer = await _forward(exchange, call, restarted=True)
    answer.registered.protocol_version = PROTOCOL_VERSION
    answer.registered.heartbeat_interval.seconds = _HEARTBEAT_SECONDS
    return await exchange.answer(answer)


async def report(exchange: Exchange) -> Response:
    return await exchange.answer(await _forward(exchange, await _read(exchange)))


async def poll(exchange: Exchange) -> Response:
    return await exchange.answer(await _forward(exchange, await _read(exchange), poll=True))


async def append_logs(exchange: Exchange) -> Response:
    request = await exchange.request()
    exchange.handlers.admit(request, exchange.grant)
    await redact_logs(exchange, request)
    return await exchange.answer(await exchange.call(request))
