"""The client that commands talk through."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import cache, wraps
from typing import Any

from taskyard import AsyncClient
from taskyard_cli.client.startup import wait_for_up
from taskyard_cli.output.printing import warn
from taskyard_cli.parsing.flags import Callback
from taskyard_cli.shared_flags import shared


def connect() -> AsyncClient:
    """A client for the project that --project names. It waits for a `taskyard up` that is still starting."""
    wait_for_up()
    return AsyncClient(project=shared.project)


def with_client(command: Callable[..., Coroutine[Any, Any, Any]]) -> Callback:
    """Makes a command of an async function, which gets an open client as its parameter `client`."""

    async def connected(client: AsyncClient, values: dict[str, Any]) -> Any:
        warn_once = cache(warn)
        client.gateways.on_outage = lambda error: warn_once(f"{error.message}. Still trying")
        async with client:
            return await command(client=client, **values)

    @wraps(command)
    def run(**values: Any) -> Any:
        return asyncio.run(connected(connect(), values))

    return run
