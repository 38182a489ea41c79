"""One HTTP request and its response: authorising the caller, and converting between JSON and protobuf."""

import hmac
from collections.abc import Callable, Coroutine
from functools import cache, cached_property
from typing import Any, NoReturn, TypeVar
from urllib.parse import parse_qsl

from google.protobuf.message import Message
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Send

from taskyard._support.protojson import from_dict, to_json
from taskyard._transport.rpcs import rpc_of
from taskyard.errors import Code, TaskyardError, invalid, quoted
from taskyard.redaction import ANSWER_FIELDS, RedactedJson
from taskyard_common.service.grpc_server import token_of
from taskyard_gateway.access.grants import Grant
from taskyard_gateway.access.sessions import KEYED, signed_out
from taskyard_gateway.handlers.base import IDEMPOTENCY_KEY
from taskyard_gateway.http.plumbing import bodies, query
from taskyard_gateway.http.plumbing.origins import require_own_page
from taskyard_gateway.http.plumbing.replies import json_response, offload
from taskyard_gateway.http.plumbing.route_spec import EXACT, WHOLE, RouteSpec
from taskyard_gateway.http.plumbing.shared import Shared

M = TypeVar("M", bound=Message)
T = TypeVar("T")

_MAX_PARAMETERS = 200
# For links and streams, which cannot have a header.
_PAGE_KEY = "page_key"


@cache
def _redacting(kept_field: str, for_browser: bool) -> RedactedJson:
    return RedactedJson({kept_field} if for_browser else {kept_field, *ANSWER_FIELDS})


class Exchange:
    grant: Grant
    secret: str

    def __init__(self, shared: Shared, route: RouteSpec, http: Request, send: Send) -> None:
        self.shared, self.route, self.http, self.send = shared, route, http, send
        self.handlers = shared.handlers
        self.has_session = False
        self._body = b""
        # Once a stream has sent its status, an error can only cut it.
        self.streaming = False

    async def authorise(self) -> None:
        """Authenticate by token or session cookie, before the body is read."""
        if self.route.request is None:
            return
        headers = self.http.headers
        self.secret = token_of(headers.get("authorization", ""))
        if self.route.for_nodes:
            self.secret = headers.get("x-node-token", self.secret)
        elif "authorization" not in headers and (cookie := self.session_cookie):
            require_own_page(self.http, proof=self.http.method not in ("GET", "HEAD"))
            self.secret, self.has_session = await self.shared.sessions.secret_of(cookie), True
        if not self.secret:
            # In words, since redaction would take "Authorization: Bearer TOKEN" for a secret.
            header = "x-node-token" if self.route.for_nodes else "Authorization, after the word `Bearer`"
            raise TaskyardError(Code.UNAUTHENTICATED, f"No token was sent: put one in the header {header}")
        self.grant = await self.handlers.authorise(self.route.request, self.secret)

    def explained(self, error: TaskyardError) -> TaskyardError:
        """The error for this caller: a browser is told to sign in again, not to check a token."""
        return signed_out() if self.has_session and error.code is Code.UNAUTHENTICATED else error

    @cached_property
    def _query(self) -> list[tuple[str, str]]:
        text = self.http.scope["query_string"].decode(errors="replace")
        if text.count("&") >= _MAX_PARAMETERS:
            raise invalid(f"The query has over {_MAX_PARAMETERS} parameters: give fewer")
        pairs = parse_qsl(text, keep_blank_values=True) if text else []
        return [pair for pair in pairs if pair[0] != _PAGE_KEY]

    @property
    def page_key(self) -> str:
        """The console's secret. Unlike a cookie, its storage is not shared with the host's other ports."""
        return self.http.headers.get("taskyard-page-key") or self.http.query_params.get(_PAGE_KEY, "")

    @property
    def session_cookie(self) -> str:
        """With the page's key, if the session began with one."""
        cookie = self.http.cookies.get(self.shared.cookie_name, "")
        return cookie + self.page_key if cookie.endswith(KEYED) else cookie

    def option(self, name: str) -> str:
        return next((value for given, value in self._query if given == name), "")

    def from_url(self) -> Any:
        """The route's request, with what the path, the query and the route itself say."""
        route = self.route
        assert route.request is not None
        request, path = route.request(), self.http.path_params
        if not (self._query or path or route.fixed):
            return request
        if self.option(EXACT) not in ("", "true", "false"):
            raise invalid(f"{EXACT} cannot be {quoted(self.option(EXACT))}: give true or false")
        data = query.as_json(self._query, route.parameters, route.all_options)
        if path:
            named = ((route.field_of(name), value) for name, value in path.items())
            data |= query.as_json(named, query.parameters_of(request.DESCRIPTOR), ())
        for name, value in route.fixed.items():
            outer, _, inner = name.rpartition(".")
            (data.setdefault(outer, {}) if outer else data)[inner] = value
        return from_dict(data, request)

    async def json(self) -> tuple[Any, int]:
        """The body and its size."""
        body = self._body = await bodies.json_bytes(self.http, self.route.max_bytes)
        return await offload(len(body), lambda: bodies.parse(body)), len(body)

    async def body(self, message: M) -> M:
        data, size = await self.json()
        return await offload(size, lambda: from_dict(data, message))

    async def request(self) -> Any:
        """The route's request, from the URL and the body together."""
        request, route = self.from_url(), self.route
        if not route.has_body:
            return request
        if route.body != WHOLE:
            await self.body(getattr(request, route.body))
            return request
        whole = await self.body(type(request)())
        for field, value in request.ListFields():
            if (other := getattr(whole, field.name)) and other != value:
                raise invalid(f"The URL and the body each give another {field.name}: keep one")
            whole.ClearField(field.name)
        whole.MergeFrom(request)
        return whole

    async def call(self, request: Message) -> Any:
        before = IDEMPOTENCY_KEY.set(self._idempotency_key())
        try:
            response = await self.handlers.call(request, self.grant, self.secret)
        finally:
            IDEMPOTENCY_KEY.reset(before)
        return rpc_of(request.DESCRIPTOR).parse(response)

    def _idempotency_key(self) -> str:
        """A key counts only for one token, address and body. The database alone is not enough to guess it."""
        http, route = self.http, self.route
        if http.method in ("GET", "HEAD") or route.for_nodes:
            return ""
        if not (key := http.headers.get("idempotency-key")):
            return ""
        scope = repr((self.grant.token.id, key, http.scope["path"], self._query))
        return hmac.digest(
            self.shared.settings.link_token.encode(), scope.encode() + self._body, "sha256"
        ).hex()

    async def answer(self, response: Message) -> Response:
        route = self.route
        message = getattr(response, route.answer) if route.answer else response
        return await self.reply(message)

    async def reply(self, message: Message) -> Response:
        return json_response(
            await offload(message.ByteSize(), lambda: self.redacted_json(message)), self.route.status
        )

    def redacted_json(self, message: Message) -> str:
        return self.writer_for(type(message))(message)

    def writer_for(self, kind: type[Message]) -> Callable[[Message], str]:
        """It hides secrets. Tasks' results are hidden only from browsers: programs need them exact."""
        if self.route.exact or self.option(EXACT) == "true":
            return to_json
        keep = self.route.keep
        return _redacting(keep and f"{kind.DESCRIPTOR.full_name}.{keep}", self.has_session)

    async def while_connected(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` until the client disconnects or the gateway stops. Read the body before this."""
        return await self.shared.lifecycle.unless_closing(work, self._disconnect())

    async def _disconnect(self) -> NoReturn:
        while (await self.http.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect
