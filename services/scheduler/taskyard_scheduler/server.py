"""The scheduler's gRPC service, which only gateways call."""

import asyncio
import hmac
import importlib
import pkgutil
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import structlog

from taskyard.concurrency import until_first_ends
from taskyard.errors import Code, TaskyardError, not_now, unavailable
from taskyard.internal.v1 import link_pb2 as link_api
from taskyard.internal.v1.link_pb2_grpc import SchedulerServiceServicer
from taskyard.limits import PROTOCOL_VERSION
from taskyard.serving import Context, abort, bearer_token
from taskyard_scheduler import queries
from taskyard_scheduler.leader import Leader
from taskyard_scheduler.links import Link
from taskyard_scheduler.replica import QUERIES, Replica

log = structlog.get_logger()

for _module in pkgutil.iter_modules(queries.__path__):
    importlib.import_module(f"{queries.__name__}.{_module.name}")


class SchedulerService(SchedulerServiceServicer):
    def __init__(self, replica: Replica, link_token: str) -> None:
        self._replica = replica
        self._link_token = link_token.encode()
        self.leader: Leader | None = None

    @asynccontextmanager
    async def _serving(self, context: Context) -> AsyncIterator[None]:
        try:
            if not hmac.compare_digest(bearer_token(context).encode(), self._link_token):
                message = "The link token is wrong: give gateways and schedulers the same link_token"
                raise TaskyardError(Code.UNAUTHENTICATED, message)
            yield
        except TaskyardError as error:
            await abort(context, error)

    async def Link(self, requests: AsyncIterator[link_api.LinkRequest], context: Context) -> None:  # type: ignore[override]
        async with self._serving(context):
            hello = await anext(requests, link_api.LinkRequest())
            if abs(hello.protocol_version - PROTOCOL_VERSION) > 1 or not hello.protocol_version:
                raise not_now(
                    f"The gateway speaks link protocol {hello.protocol_version} and the scheduler "
                    f"{PROTOCOL_VERSION}: upgrade one release at a time"
                )
            if (leader := self.leader) is None:
                raise unavailable("This scheduler is not the leader")
            link = Link()

            async def read() -> None:
                async for request in requests:
                    leader.receive(link, request)

            log.info("gateway linked", peer=context.peer())
            leader.receive(link, hello)
            try:
                await until_first_ends(read(), link.outbox.pump(context.write), _soon_after(link.broken))
            finally:
                leader.receive(link, None)
                log.info("gateway unlinked", peer=context.peer())
            raise unavailable("This scheduler is no longer the leader")

    async def Query(self, request: link_api.QueryRequest, context: Context) -> link_api.QueryResponse:
        async with self._serving(context):
            response = await self._begin(request.call)
            return link_api.QueryResponse(response=response.SerializeToString())

    async def Follow(self, request: link_api.FollowRequest, context: Context) -> None:  # type: ignore[override]
        async with self._serving(context), aclosing(self._begin(request.call)) as responses:
            async for response in responses:
                await context.write(link_api.FollowResponse(response=response.SerializeToString()))

    async def Upload(
        self, requests: AsyncIterator[link_api.UploadRequest], context: Context
    ) -> link_api.UploadResponse:
        async with self._serving(context):
            first = (await anext(requests, link_api.UploadRequest())).call

            async def rest() -> AsyncIterator[Any]:
                # A cancelled stream ends like a finished one, so the gateway marks the true end.
                async for request in requests:
                    if not request.HasField("call"):
                        return
                    yield _handler(first)[0].FromString(request.call.request)
                raise TaskyardError(Code.CANCELLED, "The upload broke off: send it again")

            response = await self._begin(first, rest())
            return link_api.UploadResponse(response=response.SerializeToString())

    def _begin(self, call: link_api.Call, *more: object) -> Any:
        request_type, handler = _handler(call)
        return handler(self._replica, request_type.FromString(call.request), call.caller, *more)


def _handler(call: link_api.Call) -> tuple[Any, Callable[..., Any]]:
    if call.type not in QUERIES:
        raise TaskyardError(Code.UNIMPLEMENTED, f"The scheduler does not know {call.type}: upgrade it")
    return QUERIES[call.type]


async def _soon_after(event: asyncio.Event) -> None:
    await event.wait()
    await asyncio.sleep(0.02)  # For answers that were released before the end.
