"""Signing a browser in and out."""

import time

from starlette.responses import Response

from taskyard._support.times import seconds
from taskyard.errors import invalid
from taskyard.v1.access_service_pb2 import GetIdentityRequest
from taskyard.v1.http_pb2 import SignIn
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.origins import require_own_page
from taskyard_gateway.http.plumbing.replies import json_response, reply

_COOKIE_PATH = "/api"


async def begin(exchange: Exchange) -> Response:
    require_own_page(exchange.http, proof=False)
    given, shared = await exchange.body(SignIn()), exchange.shared
    token, code = given.token.strip(), given.code.strip()
    if bool(token) == bool(code):
        raise invalid("Give either a token or a code")
    token_id = (await shared.handlers.authorise(GetIdentityRequest, token)).token.id if token else ""
    cookie, session = await shared.sessions.open(code, token_id, exchange.page_key)
    exchange.secret, exchange.has_session = await shared.sessions.secret_of(cookie + exchange.page_key), True
    exchange.grant = await shared.handlers.authorise(GetIdentityRequest, exchange.secret)
    response = await reply(await exchange.call(GetIdentityRequest()))
    await _close_session(exchange)
    _set_cookie(exchange, response, cookie, int(seconds(session.expires_at) - time.time()))
    return response


async def end(exchange: Exchange) -> Response:
    require_own_page(exchange.http, proof=exchange.shared.cookie_name in exchange.http.cookies)
    await _close_session(exchange)
    response = json_response("{}")
    _set_cookie(exchange, response, "", 0)
    return response


async def _close_session(exchange: Exchange) -> None:
    if cookie := exchange.session_cookie:
        await exchange.shared.sessions.close(cookie)


def _set_cookie(exchange: Exchange, response: Response, value: str, life: int) -> None:
    # The origin tells of a proxy that ends TLS before the gateway.
    http = exchange.http
    secure = http.scope["scheme"] == "https" or http.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        exchange.shared.cookie_name,
        value,
        life,
        path=_COOKIE_PATH,
        secure=secure,
        httponly=True,
        samesite="strict",
    )
