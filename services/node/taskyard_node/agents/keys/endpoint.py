"""The HTTP server that takes an agent's model calls, adds the real credential and streams the answers."""

import asyncio
import base64
import hmac
import json
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress

import h11
import httpx

from taskyard._support.limits import KIB, MIB
from taskyard.errors import TaskyardError
from taskyard.redaction import SHORTEST_SECRET
from taskyard.v1.task_pb2 import Usage
from taskyard_node.agents.failures import is_too_large
from taskyard_node.agents.keys.calls import FREE_CALLS
from taskyard_node.agents.keys.connections import transport_to
from taskyard_node.agents.keys.cover import Cover, Upstream
from taskyard_node.agents.keys.credentials import Key, NoKey
from taskyard_node.agents.keys.screen import Barred, Screen
from taskyard_node.agents.keys.tally import Tally
from taskyard_node.contract import LocalPort

Headers = list[tuple[bytes, bytes]]

#: For all of an attempt's calls at once. A request is held whole, to be sent again after a renewal.
MAX_HELD_BYTES = 128 * MIB
MAX_CONNECTIONS = 128
_PIECE_BYTES = 64 * KIB  # Copying a large request whole takes milliseconds, in page faults.
_MAX_ERROR_BYTES = 256 * KIB
# The first refusal may only show that someone else has renewed the login, so a second one is retried too.
_RENEWALS_IN_A_ROW = 2
_TIMEOUTS = {"timeout": {"connect": 30}}
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_FOR_THIS_HOP = rb"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|content-length"
# Some servers let a header change a request's method, host or path.
_NOT_SENT = re.compile(
    _FOR_THIS_HOP
    + rb"|host|expect|cookie|accept-encoding|forwarded|x-(forwarded|original|rewrite)-.*|.*method.*"
)
_NOT_RETURNED = re.compile(_FOR_THIS_HOP + rb"|set-cookie|alt-svc|" + b"|".join(_KEY_HEADERS))


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class _Client:
    """One connection from the agent."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.http = h11.Connection(h11.SERVER)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if self.http.they_are_waiting_for_100_continue:
                await self.send(h11.InformationalResponse(status_code=100, headers=[]))
            self.http.receive_data(await self._reader.read(_PIECE_BYTES))
        return event

    async def send(self, event: h11.Event) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(self.http.send(event) or b"")
        await self._writer.drain()

    async def answer(self, status: int, headers: Headers, body: bytes) -> None:
        headers = [*headers, (b"content-length", b"%d" % len(body))]
        await self.send(h11.Response(status_code=status, headers=headers))
        await self.send(h11.Data(body))
        await self.send(h11.EndOfMessage())

    async def leaves(self) -> None:
        """No agent sends a request before it has the answer to its last."""
        with suppress(OSError):
            await self._reader.read(1)

    async def discard_input(self) -> None:
        """Closing on unread input would reset the connection, and lose the answer."""
        self._writer.write_eof()
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while await self._reader.read(MIB):
                    pass


class Endpoint:
    """`env` names the proxy and the certificates with which to reach the providers."""

    def __init__(
        self, cover: Cover, env: Mapping[str, str], screen: Screen, on_usage: Callable[[Usage, str], None]
    ) -> None:
        self._cover, self._env, self._screen, self._on_usage = cover, env, screen, on_usage
        self._transports: dict[str, httpx.AsyncHTTPTransport] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._held = self._renewals = self._last_input = 0
        #: Why there was no credential for the latest call, or no newer one.
        self.key_fault = ""
        #: Whether the latest call with the real credential got through.
        self.key_works = False
        self.was_reached = False

    @asynccontextmanager
    async def serving(self, port: LocalPort) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for path, upstream in self._cover.upstreams.items():
                try:
                    transport = await transport_to(httpx.URL(upstream.url), self._env)
                except (httpx.InvalidURL, TaskyardError, ImportError) as error:
                    raise ValueError(f"its model's address or proxy is unusable: {error}") from None
                self._transports[path] = await stack.enter_async_context(transport)
            server = await asyncio.start_server(self._accept, sock=port.listener.dup())
            try:
                yield
            finally:
                server.close()
                for each in self._connections:
                    each.cancel()
                await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.was_reached = True
        if len(self._connections) >= MAX_CONNECTIONS:
            writer.close()
            return
        self._connections.add(task := asyncio.create_task(self._serve(_Client(reader, writer))))
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, client: _Client) -> None:
        # An answer that breaks off ends the connection, which is how the agent learns of it.
        with suppress(OSError, h11.ProtocolError, httpx.HTTPError):
            try:
                while isinstance(request := await client.receive(), h11.Request):
                    await self._take(client, request)
                    client.http.start_next_cycle()
            except _Refusal as refusal:
                error = {"type": "taskyard_error", "message": refusal.message}
                headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
                await client.answer(refusal.status, headers, json.dumps({"error": error}).encode())
                await client.discard_input()

    async def _take(self, client: _Client, request: h11.Request) -> None:
        prefix, url = self._destination(request)
        body: list[bytes] = []
        try:
            while isinstance(event := await client.receive(), h11.Data):
                body.append(event.data)
                self._held += len(event.data)
                if self._held > MAX_HELD_BYTES:
                    raise _Refusal(413, f"Taskyard holds at most {MAX_HELD_BYTES // MIB} MiB of requests")
            # A call that the agent gives up would otherwise run on, and be paid for.
            both = [
                asyncio.create_task(self._relay(client, request, prefix, url, body)),
                asyncio.create_task(client.leaves()),
            ]
            try:
                await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for each in both:
                    each.cancel()
                outcome, left = await asyncio.gather(*both, return_exceptions=True)
            if isinstance(outcome, Exception):
                raise outcome
            if left is None:
                raise ConnectionResetError
            await client.send(h11.EndOfMessage())
        finally:
            self._held -= sum(map(len, body))

    def _destination(self, request: h11.Request) -> tuple[str, httpx.URL]:
        path, _, query = request.target.decode().partition("?")
        for prefix, upstream in self._cover.upstreams.items():
            if not hmac.compare_digest(path[: len(prefix) + 1], f"{prefix}/"):
                continue
            if any(name == b"upgrade" for name, _ in request.headers):
                raise _Refusal(426, "Taskyard passes on no WebSocket")  # At this, Codex turns to HTTPS.
            rest = path.removeprefix(prefix)
            if not upstream.calls.fullmatch(call := f"{request.method.decode()} {rest}") or "#" in query:
                raise _Refusal(403, f"Taskyard adds the credential only to model calls, not {call[:200]}")
            base, _, own_query = upstream.url.partition("?")
            query = "&".join(filter(None, (own_query, query)))
            return prefix, httpx.URL(base.rstrip("/") + rest + (query and f"?{query}"))
        raise _Refusal(404, "This is not the address that Taskyard gave this attempt")

    async def _relay(
        self, client: _Client, request: h11.Request, prefix: str, url: httpx.URL, body: list[bytes]
    ) -> None:
        """All of the answer but its end, at which the agent may leave or ask again."""
        upstream = self._cover.upstreams[prefix]
        path = request.target.decode().partition("?")[0]
        whole = self._screen.without_browsing(b"".join(body))
        if len(whole) != sum(map(len, body)):
            body = [whole]
        tally, sent = Tally(path, whole, self._last_input), asyncio.Event()

        def charge() -> None:
            if request.method == b"POST" and not path.endswith(FREE_CALLS):
                self._last_input = (usage := tally.usage()).input_tokens
                self._on_usage(usage, model)

        try:
            model = await self._screen.admit(path, whole, (b"content-encoding", b"gzip") in request.headers)
            response, key = await self._ask(request, prefix, url, body, sent)
        except asyncio.CancelledError:
            if sent.is_set():  # The provider may have begun on it.
                charge()
            raise
        except Barred as cause:
            raise _Refusal(400, str(cause)) from None  # At a 403, agents take their login for refused.
        except NoKey as error:
            self.key_fault, self.key_works = str(error), False
            raise _Refusal(401, "The provider's login is missing or was refused") from None
        except (httpx.LocalProtocolError, UnicodeError):  # Their messages would quote the header.
            raise _Refusal(401, "The API key or a header has a character that HTTP does not allow") from None
        except (httpx.TransportError, OSError) as error:
            reason = str(error) or "no answer"
            raise _Refusal(502, f"Cannot connect to {url.netloc.decode()}: {reason}") from None
        async with aclosing(response):
            status = response.status_code
            headers = [each for each in response.headers.raw if not _NOT_RETURNED.fullmatch(each[0].lower())]
            if response.is_success:
                self._renewals, self.key_fault = 0, ""
                await client.send(h11.Response(status_code=status, headers=headers))
                try:
                    async for piece in self._screen.watch(response.aiter_raw()):
                        tally.add(piece)
                        await client.send(h11.Data(piece))
                finally:
                    charge()
                return
            said = await _error_without(response, [key.value, *upstream.headers.values()])
        if status == 429 and is_too_large(said.decode(errors="replace")):
            status = 400  # Agents would retry it in vain, and Codex would not tell its words.
        headers = [each for each in headers if each[0].lower() != b"content-encoding"]
        await client.send(h11.Response(status_code=status, headers=headers))
        await client.send(h11.Data(said))

    async def _ask(
        self, request: h11.Request, prefix: str, url: httpx.URL, body: list[bytes], sent: asyncio.Event
    ) -> tuple[httpx.Response, Key]:
        upstream = self._cover.upstreams[prefix]
        placeholder = self._cover.placeholder.encode()
        holders = {name for name, value in request.headers if name in _KEY_HEADERS and placeholder in value}
        credential = upstream.credential if holders else None
        while True:
            key = await credential.current() if credential else Key("")
            self.key_works &= not credential
            headers = _headers(request, upstream, url, key, holders)
            headers["content-length"] = str(sum(map(len, body)))
            response = await self._transports[prefix].handle_async_request(
                httpx.Request(
                    request.method.decode(),
                    url,
                    headers=headers,
                    content=_each(body, sent),
                    extensions=_TIMEOUTS,
                )
            )
            self.key_works |= bool(credential) and response.is_success
            if response.status_code != 401 or not credential or self._renewals >= _RENEWALS_IN_A_ROW:
                return response, key
            async with AsyncExitStack() as stack:
                stack.push_async_callback(response.aclose)
                if self.key_fault or not await credential.replace(key):
                    stack.pop_all()
                    return response, key
            self._renewals += 1


def _headers(
    request: h11.Request, upstream: Upstream, url: httpx.URL, key: Key, holders: set[bytes]
) -> httpx.Headers:
    headers = httpx.Headers(
        [each for each in request.headers if each[0] not in _KEY_HEADERS and not _NOT_SENT.fullmatch(each[0])]
    )
    headers["accept-encoding"] = "identity"  # A compressor holds back a stream's first tokens.
    if url.userinfo:
        headers["authorization"] = (
            f"Basic {base64.b64encode(f'{url.username}:{url.password}'.encode()).decode()}"
        )
    for name in holders if key.value else ():
        headers[name.decode()] = f"Bearer {key.value}" if name == b"authorization" else key.value
    headers.update({**key.headers, **upstream.headers})
    return headers


async def _each(pieces: list[bytes], sent: asyncio.Event) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
    sent.set()


async def _error_without(response: httpx.Response, secrets: list[str]) -> bytes:
    """Some servers quote the key that they refuse."""
    said = b""
    async for piece in response.aiter_bytes():
        if len(said := said + piece) > _MAX_ERROR_BYTES:
            break
    for secret in (each.removeprefix("Bearer ") for each in secrets):
        if len(secret) >= SHORTEST_SECRET:
            said = said.replace(secret.encode(), b"[key]")
    return said
