"""One HTTP request: who made it, what it asks, and its way to the handlers."""

from collections.abc import Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from urllib.parse import parse_qsl

from google.protobuf.message import Message
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Send

from taskyard._support.protojson import from_dict, to_json
from taskyard._transport.rpcs import rpc_of
from taskyard.errors import Code, TaskyardError, invalid, quoted
from taskyard.redaction import ANSWER_FIELDS, guesser
from taskyard_common.service.grpc_server import token_of
from taskyard_gateway.grants import Grant
from taskyard_gateway.http import bodies, query
from taskyard_gateway.http.origins import require_own_page
from taskyard_gateway.http.replies import convert, json_response
from taskyard_gateway.http.route import EXACT, WHOLE, Route
from taskyard_gateway.sessions import signed_out

if TYPE_CHECKING:
    from taskyard_gateway.http.app import App

M = TypeVar("M", bound=Message)
T = TypeVar("T")

_MOST_PARAMETERS = 200


class Exchange:
    grant: Grant
    secret: str

    def __init__(self, app: "App", route: Route, http: Request, send: Send) -> None:
        self.app, self.route, self.http, self.send = app, route, http, send
        self.handlers = app.handlers
        self.has_session = False
        # Once a stream has sent its status, an error can only cut it.
        self.streaming = False

    async def authorise(self) -> None:
        """Before the body is read."""
        if self.route.request is None:
            return
        headers = self.http.headers
        self.secret = token_of(headers.get("authorization", ""))
        if self.route.for_nodes:
            self.secret = headers.get("x-node-token", self.secret)
        elif "authorization" not in headers and (cookie := self.http.cookies.get(self.app.cookie_name)):
            require_own_page(self.http, proof=self.http.method not in ("GET", "HEAD"))
            self.secret, self.has_session = await self.app.sessions.secret_of(cookie), True
        if not self.secret:
            # A sample header would be redacted.
            header = "x-node-token" if self.route.for_nodes else "Authorization, after the word `Bearer`"
            raise TaskyardError(Code.UNAUTHENTICATED, f"No token was sent: put one in the header {header}")
        self.grant = await self.handlers.authorise(self.route.request, self.secret)

    def explained(self, error: TaskyardError) -> TaskyardError:
        """A browser never saw its token, so advice about that would not help."""
        return signed_out() if self.has_session and error.code is Code.UNAUTHENTICATED else error

    @cached_property
    def _query(self) -> list[tuple[str, str]]:
        text = self.http.scope["query_string"].decode(errors="replace")
        if text.count("&") >= _MOST_PARAMETERS:
            raise invalid(f"The query has over {_MOST_PARAMETERS} parameters: give fewer")
        return parse_qsl(text, keep_blank_values=True) if text else []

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
        body = await bodies.json_bytes(self.http, self.route.most_bytes)
        return await convert(len(body), lambda: bodies.parse(body)), len(body)

    async def body(self, message: M) -> M:
        data, size = await self.json()
        return await convert(size, lambda: from_dict(data, message))

    async def request(self) -> Any:
        """The route's request in full."""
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
        return rpc_of(request.DESCRIPTOR).parse(await self.handlers.call(request, self.grant, self.secret))

    async def answer(self, response: Message) -> Response:
        route = self.route
        message = getattr(response, route.answer) if route.answer else response
        return await self.reply(message)

    async def reply(self, message: Message) -> Response:
        return json_response(
            await convert(message.ByteSize(), lambda: self.shown(message)), self.route.status
        )

    def shown(self, message: Message) -> str:
        self.redact(message)
        return to_json(message)

    def redact(self, message: Message) -> None:
        """A browser's session is a person's. A token is a program's, which must get tasks' answers exact."""
        if not self._exact:
            kept = {f"{message.DESCRIPTOR.full_name}.{self.route.keep}"}
            guesser.message(message, spare=kept if self.has_session else kept | ANSWER_FIELDS)

    @cached_property
    def _exact(self) -> bool:
        return self.route.exact or self.option(EXACT) == "true"

    async def while_wanted(self, work: Coroutine[Any, Any, T]) -> T:
        """For work of no set length, once the body is read. The client's leaving or a shutdown ends it."""
        return await self.app.lifecycle.unless_closing(work, self._disconnect())

    async def _disconnect(self) -> NoReturn:
        while (await self.http.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect


async def unary(exchange: Exchange) -> Response:
    return await exchange.answer(await exchange.call(await exchange.request()))
