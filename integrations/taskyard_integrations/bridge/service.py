"""A bridge as a process."""

import asyncio
from collections.abc import Callable
from copy import copy
from typing import Any

import structlog

from taskyard import AsyncClient
from taskyard._support.concurrency import until_first_ends
from taskyard.checkout import pin
from taskyard.errors import Code, TaskyardError, invalid, quoted
from taskyard.home import Home
from taskyard.v1.access_service_pb2 import PERMISSION_APPROVE, GetIdentityRequest
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_common.offers import online_executors
from taskyard_common.service.running import run_service
from taskyard_integrations.bridge.loop import Bridge
from taskyard_integrations.contract import Tracker

log = structlog.get_logger()

_NO_TASK = "00000000-0000-0000-0000-000000000000"


def serve(client: AsyncClient, tracker: Callable[[], Tracker[Any]], template: TaskSpec, max_open: int) -> int:
    """Run until SIGTERM or SIGINT, and give the exit status. Tasks go on while the bridge is down."""

    async def start() -> None:
        async with client:
            client.project = (await client.status()).project
            await _warn_if_approver(client)
            bridge = Bridge(client, tracker(), template, max_open)
            if template.executor:
                await _check_template(client, template)
            await bridge.run()

    async def until_stopped(home: Home, stopping: asyncio.Event) -> None:
        await until_first_ends(start(), stopping.wait())

    return run_service("bridge", until_stopped)


async def _warn_if_approver(client: AsyncClient) -> None:
    projects = (await client.call(GetIdentityRequest())).projects
    if any(each.project == client.project and PERMISSION_APPROVE in each.permissions for each in projects):
        cause = "A reply in the tracker would count as an approver's: give the bridge a token with only write"
        log.warning("token may approve", cause=cause)


async def _check_template(client: AsyncClient, template: TaskSpec) -> None:
    """Find a wrong flag or a token that cannot write now, and not by failing every job in the tracker."""
    spec = copy(template)
    for warning in await pin(client, spec):
        log.warning("repository", cause=warning)
    if spec.follows:  # The submission below fails before `follows` is checked.
        await client.get(spec.follows)
    # A dependency that cannot exist makes this a dry run: it is refused after the token and spec are checked.
    spec.prompt = "Rehearsal"
    spec.after.append(_NO_TASK)
    try:
        await client.submit(spec)
    except TaskyardError as error:
        if error.code is Code.INVALID_ARGUMENT and _NO_TASK not in error.message:
            raise invalid(f"The task flags will not do. {error.message}") from None
        if error.code is not Code.RESOURCE_EXHAUSTED and _NO_TASK not in error.message:
            raise
    offered = online_executors([node async for node in client.nodes()])
    if template.executor not in offered:
        log.warning("no node", cause=f"No online node offers {quoted(template.executor)}: tasks will wait")
