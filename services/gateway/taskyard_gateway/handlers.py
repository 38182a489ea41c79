"""What every protocol reaches: admit a request, check it and pass it on. Answers stay encoded."""

import asyncio
import importlib
import pkgutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from taskyard.concurrency import until_first_ends
from taskyard.errors import invalid
from taskyard.internal.v1.link_pb2 import Call
from taskyard.v1.access_service_pb2 import Permission
from taskyard.v1.artifact_service_pb2 import UploadArtifactRequest
from taskyard.v1.project_service_pb2 import Project
from taskyard.v1.task_service_pb2 import WaitTaskRequest
from taskyard_gateway import rules
from taskyard_gateway.access import Access, Grant, denied
from taskyard_gateway.rule import RULES, Admission, Via
from taskyard_gateway.rules.fleet import check_chunk
from taskyard_gateway.schedulers import Schedulers

M = TypeVar("M", bound=Message)
Send = Callable[[bytes], Awaitable[object]]

_NO_PROJECT = Project()

for _module in pkgutil.iter_modules(rules.__path__):
    importlib.import_module(f"{rules.__name__}.{_module.name}")


def decode(message_type: type[M], encoded: bytes) -> M:
    try:
        return message_type.FromString(encoded)
    except DecodeError:
        name = message_type.DESCRIPTOR.name
        raise invalid(
            f"The request is not a valid {name}, or is nested too deeply: check the client"
        ) from None


class Handlers:
    def __init__(self, access: Access, schedulers: Schedulers) -> None:
        self.access = access
        self.schedulers = schedulers

    async def authorise(self, request_type: type[Message], secret: str) -> Grant:
        """Whether the token may make such a call at all. This comes before parsing the request."""
        if not self.access.known:
            await self.schedulers.leader()
        grant, rule = self.access.authenticate(secret), RULES[request_type]
        if grant.permissions.isdisjoint(rule.any_of):
            needed = " or ".join(
                Permission.Name(each).removeprefix("PERMISSION_").lower() for each in rule.any_of
            )
            raise denied(f"This needs a token with the permission {needed}: see `taskyard token create`")
        if rule.fleet_wide and grant.caller.projects:
            raise denied("This reaches beyond one project: use an admin token that covers all")
        return grant

    def admit(self, request: Any, grant: Grant) -> Admission:
        rule, project = RULES[type(request)], _NO_PROJECT
        if rule.takes_project:
            project = self.access.project(grant, request.project)
            request.project = project.name
        admission = Admission(grant, project)
        if rule.check is not None:
            rule.check(request, admission)
        return admission

    async def call(self, request: Message, grant: Grant, secret: str) -> bytes:
        self.admit(request, grant)
        if RULES[type(request)].via is Via.LEADER:
            return await (await self.to_leader(request, grant))
        response = await self.schedulers.query(_call(request, grant))
        if isinstance(request, WaitTaskRequest):
            self.access.authenticate(secret)  # It may have been revoked during the wait.
        return response

    async def to_leader(self, request: Message, grant: Grant) -> asyncio.Future[bytes]:
        """Send an admitted request, and give its answer to come."""
        link = self.schedulers.link or await self.schedulers.leader()
        return link.call(request.DESCRIPTOR.full_name, request.SerializeToString(), grant.caller)

    async def stream(self, request: Message, grant: Grant, secret: str, send: Send) -> None:
        self.admit(request, grant)

        async def relay() -> None:
            async with aclosing(self.schedulers.follow(_call(request, grant))) as responses:
                async for response in responses:
                    await send(response)

        await until_first_ends(relay(), self.access.watch(secret))

    async def upload(
        self, requests: AsyncIterator[UploadArtifactRequest], grant: Grant, secret: str
    ) -> bytes:
        first = await anext(requests, None)
        if first is None:
            raise invalid("The upload is empty: send at least its name")
        self.admit(first, grant)

        async def calls() -> AsyncIterator[Call]:
            yield _call(first, grant)
            async for request in requests:
                self.access.authenticate(secret)
                check_chunk(request)
                yield Call(request=request.SerializeToString())

        return await self.schedulers.upload(calls())


def _call(request: Message, grant: Grant) -> Call:
    return Call(type=request.DESCRIPTOR.full_name, request=request.SerializeToString(), caller=grant.caller)
