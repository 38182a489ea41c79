"""Both ends of an upload that its server may refuse before the last message.

If a call ends during a write, gRPC reports the failed write in place of the call's status. So the server
first says in a header that it will refuse, and does so once the client has stopped writing.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from taskyard._transport import channels  # noqa: F401  # It sets gRPC's environment.
from taskyard.errors import TaskyardError

import grpc  # isort: skip

Request = TypeVar("Request")
Response = TypeVar("Response")

_REFUSED = "taskyard-refused"
# How long a client that ignores the header may go on writing.
_LINGER_SECONDS = 5


async def write_all(
    call: "grpc.aio.StreamUnaryCall[Request, Response]", requests: AsyncIterable[Request]
) -> Response:
    """The client's end. The caller cancels the call afterwards."""
    headers = asyncio.ensure_future(call.initial_metadata())
    # If the call has ended, awaiting it says why.
    with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
        async for request in requests:
            if headers.done() and headers.result().get(_REFUSED):
                break
            await call.write(request)
        await call.done_writing()
    return await call


@asynccontextmanager
async def refusing_in_order(
    requests: AsyncIterable[object], context: "grpc.aio.ServicerContext[Any, Any]"
) -> AsyncIterator[None]:
    """The server's end: holds back a refusal that the block raises."""
    try:
        yield
    except TaskyardError:
        # The headers have gone already if the whole upload was read.
        with suppress(grpc.aio.BaseError, TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await context.send_initial_metadata(((_REFUSED, "true"),))
                async for _ in requests:
                    pass
        raise
