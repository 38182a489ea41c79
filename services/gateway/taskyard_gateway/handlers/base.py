"""Authorises and validates a request from any protocol, and passes it on. Responses stay encoded."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from taskyard._support.concurrency import until_first_ends
from taskyard._support.enums import enum_word
from taskyard._support.limits import KIB
from taskyard.errors import TaskyardError, denied, invalid
from taskyard.v1.access_service_pb2 import Permission
from taskyard.v1.artifact_service_pb2 import UploadArtifactRequest
from taskyard.v1.project_service_pb2 import Project
from taskyard.v1.task_service_pb2 import WaitTaskRequest
from taskyard_common.internal.v1.bulk_pb2 import FindTasksRequest, FindTasksResponse
from taskyard_common.internal.v1.directory_pb2 import TokenUse
from taskyard_common.internal.v1.link_pb2 import Call, Caller
from taskyard_common.settings import Settings
from taskyard_gateway.access.control import Access
from taskyard_gateway.access.grants import NODE, Grant
from taskyard_gateway.rules.fleet import check_chunk
from taskyard_gateway.rules.rule import Admission, Rule, Via
from taskyard_gateway.rules.table import RULES
from taskyard_gateway.upstream.schedulers import Schedulers

M = TypeVar("M", bound=Message)
T = TypeVar("T")
Send = Callable[[bytes], Awaitable[object]]

# The current call's gRPC metadata or HTTP headers, which may hold a traceparent.
HEADERS: ContextVar[Iterable[Any] | None] = ContextVar("headers", default=None)
# Caller.idempotency_key for the current call.
IDEMPOTENCY_KEY: ContextVar[str] = ContextVar("idempotency_key", default="")

_NO_PROJECT = Project()
_CHECKED_INLINE_BYTES = 128 * KIB


def decode(message_type: type[M], encoded: bytes) -> M:
    try:
        return message_type.FromString(encoded)
    except DecodeError:
        name = message_type.DESCRIPTOR.name
        raise invalid(
            f"The request is not a valid {name}, or is nested too deeply: check the client"
        ) from None


async def run_check(request: Message, check: Callable[[], T]) -> T:
    """A large request is checked in a thread, or the prompt guard could delay heartbeats by seconds."""
    return await asyncio.to_thread(check) if request.ByteSize() > _CHECKED_INLINE_BYTES else check()


class Handlers:
    def __init__(self, settings: Settings, access: Access, schedulers: Schedulers) -> None:
        self.settings = settings
        self.access = access
        self.schedulers = schedulers

    async def authorise(self, request_type: type[Message], secret: str) -> Grant:
        """Whether the token may make such a call at all. This comes before parsing the request."""
        if not self.access.known:
            await self.schedulers.leader()
        grant = self.access.authenticate(secret)
        if self.access.count_call(grant):
            self._report_use(grant)
        _require(RULES[request_type], grant)
        return grant

    def _report_use(self, grant: Grant) -> None:
        """Update the token's last_used_at, without waiting. A lost report is repeated in a minute."""
        if link := self.schedulers.link:
            use = TokenUse(token_id=grant.token.id)
            with suppress(TaskyardError):
                link.call(use.DESCRIPTOR.full_name, use.SerializeToString(), Caller()).cancel()

    def admit(self, request: Any, grant: Grant) -> Admission:
        """Authorise the request in its project, then validate it and fill in its defaults."""
        rule = RULES[type(request)]
        admission = self._authorise_in_project(rule, request, grant)
        if rule.check is not None:
            rule.check(request, admission)
        return admission

    def _authorise_in_project(self, rule: Rule, request: Any, grant: Grant) -> Admission:
        if not rule.takes_project:
            _require(rule, grant)
            return Admission(grant, _NO_PROJECT)
        project = self.access.project(grant, request.project)
        request.project = project.name
        grant = grant.within(project.name)
        _require(rule, grant)
        return Admission(grant, project)

    async def call(self, request: Message, grant: Grant, secret: str) -> bytes:
        rule = RULES[type(request)]
        if rule.via is Via.GATEWAY and rule.check is not None:
            return bytes(
                rule.check(request, self._authorise_in_project(rule, request, grant)).SerializeToString()
            )
        admission = await run_check(request, partial(self.admit, request, grant))
        grant = admission.grant
        if rule.serve is not None:

            async def forward() -> bytes:
                return await (await self.to_leader(request, grant))

            return await rule.serve(self.settings, request, admission, forward)
        if rule.finds_tasks:
            await self._fill_in_ids(request, grant)
        if rule.via is Via.LEADER:
            return await (await self.to_leader(request, grant))
        if not isinstance(request, WaitTaskRequest):
            return await self.query(request, grant)
        response = b""

        async def wait() -> None:
            nonlocal response
            response = await self.query(request, grant)

        await until_first_ends(wait(), self.watch(request, secret))
        return response

    async def _fill_in_ids(self, request: Any, grant: Grant) -> None:
        if request.HasField("filter"):
            search = FindTasksRequest(
                project=request.project, filter=request.filter, page_token=request.page_token
            )
            request.ids[:] = FindTasksResponse.FromString(await self.query(search, grant)).ids

    async def query(self, request: Message, grant: Grant) -> bytes:
        """Send an admitted request, or one of the gateway's own, to any replica."""
        return await self.schedulers.query(_call(request, grant))

    async def to_leader(self, request: Any, grant: Grant) -> asyncio.Future[bytes]:
        """Send an admitted request, and return a future for its response."""
        link = self.schedulers.link or await self.schedulers.leader()
        caller = grant.within(request.project).caller if RULES[type(request)].takes_project else grant.caller
        if key := IDEMPOTENCY_KEY.get():
            caller = Caller.FromString(caller.SerializeToString())
            caller.idempotency_key = key
        return link.call(request.DESCRIPTOR.full_name, request.SerializeToString(), caller)

    async def stream(self, request: Message, grant: Grant, secret: str, send: Send) -> None:
        grant = self.admit(request, grant).grant

        async def relay() -> None:
            async with aclosing(self.schedulers.follow(_call(request, grant))) as responses:
                async for response in responses:
                    await send(response)

        await until_first_ends(relay(), self.watch(request, secret))

    async def watch(self, request: Message, secret: str) -> None:
        """Raise as soon as the token loses the right to this request, to end a stream or a long wait."""
        await self.access.watch(secret, partial(self._authorise_in_project, RULES[type(request)], request))

    async def upload(
        self, requests: AsyncIterator[UploadArtifactRequest], grant: Grant, secret: str
    ) -> bytes:
        first = await anext(requests, None)
        if first is None:
            raise invalid("The upload is empty: send at least its name")
        grant = self.admit(first, grant).grant

        async def calls() -> AsyncIterator[Call]:
            yield _call(first, grant)
            async for request in requests:
                self._authorise_in_project(
                    RULES[UploadArtifactRequest], first, self.access.authenticate(secret)
                )
                check_chunk(request)
                yield Call(request=request.SerializeToString())

        return await self.schedulers.upload(calls())


def _require(rule: Rule, grant: Grant) -> None:
    if grant.permissions.isdisjoint(rule.any_of):
        if not grant.by_project:
            raise denied("The token covers no project: ask a project's admin for a role in it")
        if grant.permissions == {NODE}:
            raise denied("This is a node's token, which can only run tasks: use another")
        needed = " or ".join(enum_word(Permission.DESCRIPTOR, each) for each in rule.any_of)
        raise denied(f"This needs the permission {needed}: see `taskyard whoami`, and ask an admin for it")
    if rule.fleet_wide and not grant.caller.system_admin:
        raise denied("This reaches beyond one project: ask a system admin")


def _call(request: Message, grant: Grant) -> Call:
    return Call(type=request.DESCRIPTOR.full_name, request=request.SerializeToString(), caller=grant.caller)
