"""Calls to any RPC of taskyard.v1, found from the type of the request."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from copy import copy
from typing import Any, cast

from google.protobuf.message import Message

from taskyard._support.invisible import first_invisible, invisible_note
from taskyard._transport.channels import bearer
from taskyard._transport.gateways import GatewayPool, Retrier
from taskyard._transport.rpcs import Rpc, advance, is_last, rpc_of
from taskyard.errors import invalid
from taskyard.home import DEFAULT_ADDRESS, DEFAULT_RETRY_SECONDS, Home

import grpc  # isort: skip  # After transport, which sets its environment.


class Caller:
    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        token: str | None = None,
        project: str | None = None,
        home: Home | None = None,
        *,
        retry_for: float | None = None,
    ) -> None:
        """Arguments left out come from the settings of the same names. Nothing connects until first use.

        `address` may name several gateways, separated by commas. `retry_for` is how many seconds to
        ride out an outage or an overload, once a gateway has been reached.
        """
        home = home or Home()
        self.project: str = project or str(home.get("project", ""))
        retry_for = _retry_seconds(home) if retry_for is None else retry_for
        self.gateways = GatewayPool(address or home.get("address", DEFAULT_ADDRESS), home, retry_for)
        token = str(home.get("token", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            which = f", such as {name}" if (name := first_invisible(token)) else ""
            raise invalid(f"The token holds characters that no token has{which}: copy it again")
        self.metadata = bearer(token) if token else ()

    @property
    def retry_for(self) -> float:
        return self.gateways.retry_for

    @retry_for.setter
    def retry_for(self, seconds: float) -> None:
        self.gateways.retry_for = seconds

    async def call(self, request: Message) -> Any:
        """The response to a unary request. It is sent again only if its RPC is declared idempotent."""
        rpc, request = self._prepare(request, streams=False)
        retrier = Retrier(self.gateways)
        while True:
            channel = await retrier.connect()
            method = channel.unary_unary(rpc.path, type(request).SerializeToString, rpc.parse)
            try:
                return await method(request, metadata=self.metadata)
            except grpc.aio.AioRpcError as error:
                await retrier.failed(error, rpc.repeatable)

    async def stream(self, request: Message) -> AsyncGenerator[Any, None]:
        """The responses to a streaming request. One that has a cursor resumes with no gap and no repeat."""
        rpc, request = self._prepare(request, streams=True)
        retrier, repeatable, finished = Retrier(self.gateways), rpc.repeatable, False
        while True:
            channel = await retrier.connect()
            method = channel.unary_stream(rpc.path, type(request).SerializeToString, rpc.parse)
            call = method(request, metadata=self.metadata)
            try:
                # An open iterator would keep the call, and so the connection, until a garbage collection.
                async with aclosing(cast(AsyncGenerator[Any, None], aiter(call))) as responses:
                    async for response in responses:
                        repeatable = advance(request, response) and rpc.repeatable
                        finished = is_last(response)
                        retrier.progressed()
                        yield response
                return
            except grpc.aio.AioRpcError as error:
                if finished:
                    return
                await retrier.failed(error, repeatable)
            finally:
                call.cancel()
                del call  # Nor may an error's traceback keep it.

    async def pages(self, request: Message, field: str) -> AsyncGenerator[Any, None]:
        """The items of the repeated `field`, from each page of a list in turn."""
        async for page in self.answers(request):
            for item in getattr(page, field):
                yield item

    async def answers(self, request: Message) -> AsyncGenerator[Any, None]:
        """The answer for each page in turn."""
        paged: Any = copy(request)
        while True:
            page = await self.call(paged)
            yield page
            if not page.next_page_token:
                return
            paged.page_token = page.next_page_token

    def _prepare(self, request: Message, streams: bool) -> tuple[Rpc, Message]:
        rpc = rpc_of(request.DESCRIPTOR)
        if rpc.streams != streams:
            raise invalid(f"Send a {type(request).__name__} with {'stream' if rpc.streams else 'call'}()")
        own: Any = copy(request)
        if rpc.takes_project and not own.project:
            own.project = self.project
        return rpc, own


def _retry_seconds(home: Home) -> float:
    setting = home.get("retry_for", DEFAULT_RETRY_SECONDS)
    with suppress(ValueError):
        if (seconds := float(str(setting))) >= 0:
            return seconds
    raise invalid(
        f"The setting retry_for is {setting!r}{invisible_note(str(setting))}: give a number of seconds"
    )
