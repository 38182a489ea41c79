"""Signing in through the identity provider, for the console and for `taskyard login`."""

import hashlib
import hmac
import re
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

import structlog
from starlette.responses import RedirectResponse, Response

from taskyard.errors import TaskyardError, invalid, not_found
from taskyard.v1.http_pb2 import Login, LoginProof, SignInMethods
from taskyard.v1.session_service_pb2 import CreateSignInCodeResponse
from taskyard_common.internal.v1.sessions_pb2 import ClaimLogin
from taskyard_gateway.access.provider import refusal
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.replies import reply
from taskyard_gateway.validation.fields import principal_name

log = structlog.get_logger()

START = "/api/session/oidc"
CALLBACK = f"{START}/callback"
_LIFE_SECONDS = 600
# What a sign-in may ask for. A browser is sent on only to the console, or to its own machine.
_WISHES = {
    "next": r"/panel([/?][!-\"$-~]{0,1000})?",
    "workspace": r"[a-z0-9-]{1,63}",
    "port": r"[1-9][0-9]{3,4}",
    "challenge": r"[0-9a-f]{64}",
}
_REFUSALS = {
    "NO_ROLE": "You have no role here yet: ask a project's admin to add you, or one of your groups",
    "SUSPENDED": "You are suspended: ask a system admin",
    "NAME_TAKEN": "Another account has your name here: ask an admin to remove that member and add you",
    "UNVERIFIED": "The identity provider has not verified your e-mail address: verify it there",
    "INVALID_ARGUMENT": "Your name has signs that a member's name cannot have: tell an admin",
    "DECLINED": "The identity provider did not sign you in: try again",
    "STALE": "The sign-in took too long, or began in another browser: try again",
    "PROVIDER_FAILED": "The sign-in failed: try again, or have an admin read the gateway's log",
}


async def methods(exchange: Exchange) -> Response:
    shared = exchange.shared
    port = int(shared.settings.gateway_listen.rpartition(":")[2])
    return await reply(SignInMethods(provider=shared.provider.is_set, grpc_port=port, refusals=_REFUSALS))


async def start(exchange: Exchange) -> Response:
    if not exchange.shared.provider.is_set:
        raise not_found("This installation has no identity provider: sign in with a token")
    wishes = _checked({name: exchange.option(name) for name in _WISHES})
    origin, here = _origin(exchange), exchange.http.url
    if urlsplit(origin).hostname != here.hostname and not exchange.option("moved"):
        # The cookie must be set for the name that the provider will send the browser back to.
        return RedirectResponse(f"{origin}{START}?{urlencode({**wishes, 'moved': 1})}", 303)
    state = secrets.token_urlsafe(24)
    try:
        response = RedirectResponse(await exchange.shared.provider.address(state, origin + CALLBACK), 303)
    except TaskyardError as error:
        return _refused(wishes, error)
    # Lax, since the browser comes back from another site.
    response.set_cookie(
        _cookie_name(exchange),
        urlencode({**wishes, "state": state}).encode().hex(),
        _LIFE_SECONDS,
        path=START,
        secure=origin.startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return response


async def finish(exchange: Exchange) -> Response:
    try:
        kept = dict(parse_qsl(bytes.fromhex(exchange.http.cookies.get(_cookie_name(exchange), "")).decode()))
    except ValueError:
        kept = {}
    state, wishes, shared = kept.get("state", ""), _checked(kept), exchange.shared
    try:
        if not state or not hmac.compare_digest(state.encode(), exchange.option("state").encode()):
            raise refusal("STALE", "The browser did not begin this sign-in, or began it too long ago")
        if problem := exchange.option("error"):
            raise refusal("DECLINED", f"The provider answered {problem[:100]}")
        person = await shared.provider.person(state, _origin(exchange) + CALLBACK, exchange.option("code"))
        person.name = principal_name(person.name)
        person.workspace, person.challenge = wishes.get("workspace", ""), wishes.get("challenge", "")
        code = CreateSignInCodeResponse.FromString(await shared.sessions.call_leader(person)).code
    except TaskyardError as error:
        return _refused(wishes, error)
    response = _send_back(wishes, code=code)
    response.delete_cookie(_cookie_name(exchange), path=START)
    return response


async def claim(exchange: Exchange) -> Response:
    proof = await exchange.body(LoginProof())
    command = ClaimLogin(code=proof.code, challenge=hashlib.sha256(proof.verifier.encode()).hexdigest())
    return await exchange.reply(Login.FromString(await exchange.shared.sessions.call_leader(command)))


def _checked(given: dict[str, str]) -> dict[str, str]:
    wishes = {name: value for name in _WISHES if (value := given.get(name))}
    for name, value in wishes.items():
        if not re.fullmatch(_WISHES[name], value):
            raise invalid(f"The sign-in's {name} is malformed: begin again from the console")
    if ("port" in wishes) != ("challenge" in wishes):
        raise invalid("Give a port and a challenge together")
    return wishes


def _origin(exchange: Exchange) -> str:
    url = urlsplit(exchange.shared.settings.http_url or str(exchange.http.url))
    return f"{url.scheme}://{url.netloc}"


def _cookie_name(exchange: Exchange) -> str:
    return f"{exchange.shared.cookie_name}_oidc"


def _refused(wishes: dict[str, str], error: TaskyardError) -> Response:
    """Only a word goes into the address, since anyone can write an address."""
    log.warning("sign-in refused", reason=error.reason, cause=error.message[:500])
    return _send_back(wishes, refused=error.reason if error.reason in _REFUSALS else "PROVIDER_FAILED")


def _send_back(wishes: dict[str, str], **outcome: str) -> Response:
    if "port" in wishes:
        return RedirectResponse(f"http://127.0.0.1:{wishes['port']}/?{urlencode(outcome)}", 303)
    return RedirectResponse(f"{wishes.get('next', '/panel')}#{urlencode(outcome)}", 303)
