"""One row of the table of routes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.responses import Response

from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.route_spec import RouteSpec


async def _unary(exchange: Exchange) -> Response:
    return await exchange.answer(await exchange.call(await exchange.request()))


@dataclass(frozen=True)
class Route(RouteSpec):
    # By default, one unary RPC. A stream returns None, having sent its response already.
    serve: Callable[[Exchange], Awaitable[Response | None]] = _unary
