"""The console's files, and signing in to it."""

import time
from contextlib import suppress
from pathlib import Path

from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from taskyard.errors import invalid, not_found
from taskyard.times import seconds
from taskyard.v1.access_service_pb2 import GetIdentityRequest
from taskyard.v1.http_pb2 import SignIn
from taskyard_gateway.http.exchange import Exchange
from taskyard_gateway.http.origins import require_own_page
from taskyard_gateway.http.replies import json_response, reply

_FILES = StaticFiles(directory=Path(__file__).parent.with_name("console"), check_dir=False)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; manifest-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(), microphone=(), geolocation=(), payment=(), usb=()",
    "Cache-Control": "no-cache",
}
_COOKIE_PATH = "/api"


async def home(exchange: Exchange) -> Response:
    return RedirectResponse("/panel")


async def page(exchange: Exchange) -> Response:
    """A path that is no file is one of the page's own views."""
    for name in (exchange.http.path_params.get("file", ""), "index.html"):
        with suppress(OSError, ValueError):
            path, found = _FILES.lookup_path(name)
            if found is not None and Path(path).is_file():
                response = _FILES.file_response(path, found, exchange.http.scope)
                response.headers.update(_HEADERS)
                return response
    raise not_found("The console's files are missing: install Taskyard again")


async def sign_in(exchange: Exchange) -> Response:
    require_own_page(exchange.http, proof=False)
    given, app = await exchange.body(SignIn()), exchange.app
    token, code = given.token.strip(), given.code.strip()
    if bool(token) == bool(code):
        raise invalid("Give either a token or a code")
    token_id = (await app.handlers.authorise(GetIdentityRequest, token)).token.id if token else ""
    cookie, session = await app.sessions.open(code, token_id)
    exchange.secret, exchange.has_session = await app.sessions.secret_of(cookie), True
    exchange.grant = await app.handlers.authorise(GetIdentityRequest, exchange.secret)
    response = await reply(await exchange.call(GetIdentityRequest()))
    await _close_session(exchange)
    _set_cookie(exchange, response, cookie, int(seconds(session.expires_at) - time.time()))
    return response


async def sign_out(exchange: Exchange) -> Response:
    require_own_page(exchange.http, proof=exchange.app.cookie_name in exchange.http.cookies)
    await _close_session(exchange)
    response = json_response("{}")
    _set_cookie(exchange, response, "", 0)
    return response


async def _close_session(exchange: Exchange) -> None:
    if cookie := exchange.http.cookies.get(exchange.app.cookie_name):
        await exchange.app.sessions.close(cookie)


def _set_cookie(exchange: Exchange, response: Response, value: str, life: int) -> None:
    # The origin tells of a proxy that ends TLS before the gateway.
    http = exchange.http
    secure = http.scope["scheme"] == "https" or http.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        exchange.app.cookie_name,
        value,
        life,
        path=_COOKIE_PATH,
        secure=secure,
        httponly=True,
        samesite="strict",
    )
