"""The scheduler's gRPC service, which only gateways call."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import structlog

from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import MIB, PROTOCOL_VERSION
from taskyard._transport.uploading import refusing_in_order
from taskyard.errors import Code, TaskyardError, failed_precondition, overloaded, unavailable
from taskyard.v1.node_service_pb2 import AppendLogsRequest
from taskyard_common.internal.v1 import link_pb2 as link_api
from taskyard_common.internal.v1.link_pb2_grpc import SchedulerServiceServicer
from taskyard_common.service.grpc_server import Context, abort, bearer_token
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.leader.loop import Leader
from taskyard_scheduler.queries import QUERIES
from taskyard_scheduler.replica import Replica

log = structlog.get_logger()

_MOST_UNSENT_BYTES = 64 * MIB
_MOST_LOG_BYTES = 16 * MIB
_MOST_WAITING_READS = 1000
_APPEND_LOGS = AppendLogsRequest.DESCRIPTOR.full_name


class SchedulerService(SchedulerServiceServicer):
    def __init__(self, replica: Replica, link_token: str) -> None:
        self._replica = replica
        self._link_token = link_token.encode()
        self.leader: Leader | None = None
        self._elected = asyncio.Event()
        self._log_bytes = 0

    def set_leader(self, leader: Leader | None) -> None:
        self.leader = leader
        self._elected.set()
        self._elected.clear()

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
        # Read first, because a refusal that overtakes the gateway's write reaches it without its cause.
        hello = await anext(requests, link_api.LinkRequest())
        async with self._serving(context):
            if abs(hello.protocol_version - PROTOCOL_VERSION) > 1 or not hello.protocol_version:
                raise failed_precondition(
                    f"The gateway speaks link protocol {hello.protocol_version} and the scheduler "
                    f"{PROTOCOL_VERSION}: upgrade one release at a time"
                )
            # A standby keeps the call waiting, so the gateway hears of a takeover at once.
            while (leader := self.leader) is None:
                await self._elected.wait()
            await context.send_initial_metadata((("epoch", str(leader.epoch)),))
            link = Link()

            async def read() -> None:
                async for request in requests:
                    leader.receive(link, request)
                    while (leader.inbox.full or link.outbox.waiting_bytes > _MOST_UNSENT_BYTES) and (
                        not link.ended.is_set()
                    ):
                        await asyncio.sleep(0.005)

            log.info("gateway linked", peer=context.peer())
            leader.receive(link, hello)
            try:
                await until_first_ends(read(), link.outbox.pump(context.write), _soon_after(link.ended))
            finally:
                leader.receive(link, None)
                log.info("gateway unlinked", peer=context.peer())
            raise unavailable("This scheduler is no longer the leader")

    async def Query(self, request: link_api.QueryRequest, context: Context) -> link_api.QueryResponse:
        async with self._serving(context):
            size = len(request.call.request) if request.call.type == _APPEND_LOGS else 0
            if size and self._log_bytes > _MOST_LOG_BYTES:
                raise overloaded("Logs are coming faster than they are stored: try again shortly", 0.25)
            self._log_bytes += size
            try:
                response = await self._begin(request.call)
            finally:
                self._log_bytes -= size
            return link_api.QueryResponse(response=response.SerializeToString())

    async def Follow(self, request: link_api.FollowRequest, context: Context) -> None:  # type: ignore[override]
        async with self._serving(context), aclosing(self._begin(request.call)) as responses:
            async for response in responses:
                await context.write(link_api.FollowResponse(response=response.SerializeToString()))

    async def Upload(
        self, requests: AsyncIterator[link_api.UploadRequest], context: Context
    ) -> link_api.UploadResponse:
        async with self._serving(context), refusing_in_order(requests, context):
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
        if self._replica.store.reads_waiting > _MOST_WAITING_READS:
            raise overloaded("The database is behind with reads: try again shortly", 0.5)
        request_type, handler = _handler(call)
        return handler(self._replica, request_type.FromString(call.request), call.caller, *more)


def _handler(call: link_api.Call) -> tuple[Any, Callable[..., Any]]:
    if call.type not in QUERIES:
        raise TaskyardError(Code.UNIMPLEMENTED, f"The scheduler does not know {call.type}: upgrade it")
    return QUERIES[call.type]


async def _soon_after(event: asyncio.Event) -> None:
    await event.wait()
    await asyncio.sleep(1)  # The gateway hangs up as soon as it has read to the end.
