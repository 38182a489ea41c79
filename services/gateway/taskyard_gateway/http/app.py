"""The ASGI application: find the route, and turn whatever goes wrong into the one error shape."""

import hashlib
from collections import defaultdict
from urllib.parse import unquote

import structlog
from starlette import routing
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from taskyard.errors import Code, TaskyardError, not_found, quoted
from taskyard_common.settings import Settings
from taskyard_gateway.access.provider import Provider
from taskyard_gateway.access.sessions import Sessions
from taskyard_gateway.handlers.base import HEADERS, Handlers
from taskyard_gateway.handlers.polling_nodes import PollingNodes
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.feeds import Feeds
from taskyard_gateway.http.plumbing.origins import Hosts
from taskyard_gateway.http.plumbing.replies import JSON, HttpError, error_response
from taskyard_gateway.http.plumbing.route import Route
from taskyard_gateway.http.plumbing.shared import Shared
from taskyard_gateway.http.routes.table import HEALTH, PAGES, ROUTES
from taskyard_gateway.lifecycle import Lifecycle

log = structlog.get_logger()


class App:
    def __init__(
        self, settings: Settings, handlers: Handlers, sessions: Sessions, lifecycle: Lifecycle
    ) -> None:
        # Browsers share cookies between a host's ports, where two installations may be.
        cookie_name = f"taskyard_{hashlib.sha256(settings.link_token.encode()).hexdigest()[:8]}"
        shared = Shared(
            handlers,
            sessions,
            lifecycle,
            Feeds(handlers.schedulers),
            PollingNodes(handlers),
            cookie_name,
            settings,
            Provider(settings),
        )
        self._hosts = Hosts(settings)
        paths: dict[str, dict[str, Route]] = defaultdict(dict)
        for route in (*ROUTES, *PAGES):
            paths[route.path][route.method] = route
            if route.method == "GET" and route.media == (JSON,):
                paths[route.path]["HEAD"] = route
        # /api/tasks/batch before /api/tasks/{id}.
        ordered = sorted(paths, key=lambda path: "{" in path)
        resources = [routing.Route(path, _Resource(shared, paths[path])) for path in ordered]
        self._router = routing.Router(resources, redirect_slashes=False, default=_no_route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["path"] != HEALTH:
                self._hosts.check(Request(scope).headers.get("host", "localhost"))
            if b"%" in scope["raw_path"]:
                scope["path"] = _routed_path(scope["raw_path"])
            await self._router.app(scope, receive, send)
        except TaskyardError as error:
            await error_response(error)(scope, receive, send)


def _routed_path(raw: bytes) -> str:
    """Decoded, but for the slashes and percent signs within a segment: %2F is part of a name."""
    return "/".join(unquote(part).replace("%", "%25").replace("/", "%2F") for part in raw.split(b"/"))


class _Resource:
    def __init__(self, shared: Shared, methods: dict[str, Route]) -> None:
        self._shared, self._methods = shared, methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (route := self._methods.get(scope["method"])) is None:
            allowed = ", ".join(self._methods)
            raise HttpError(
                405, f"This route does not take {scope['method']}: use {allowed}", {"Allow": allowed}
            )
        scope["path_params"] = {name: unquote(value) for name, value in scope["path_params"].items()}
        exchange = Exchange(self._shared, route, Request(scope, receive), send)
        response = await _respond(route, exchange)
        if response is not None and not exchange.streaming:
            await response(scope, receive, send)


async def _respond(route: Route, exchange: Exchange) -> Response | None:
    try:
        HEADERS.set(exchange.http.headers.items())
        await exchange.authorise()
        return await route.serve(exchange)
    except TaskyardError as error:
        return error_response(exchange.explained(error))
    except ClientDisconnect:
        return None
    except Exception:
        log.exception("request failed", route=route.line)
        return error_response(TaskyardError(Code.INTERNAL, "The gateway failed on this request: see its log"))


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    raise not_found(f"There is no route {quoted(scope['path'])}: see /api/openapi.json")
