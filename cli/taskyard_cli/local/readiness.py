"""Waits until the services answer, and says what to do next."""

import asyncio
import sys

import structlog

from taskyard import AsyncClient
from taskyard.errors import Code, TaskyardError
from taskyard.home import Home
from taskyard.v1.fleet_service_pb2 import ListNodesRequest, Node
from taskyard_cli.local.setup import console_url
from taskyard_cli.offers import executors_of
from taskyard_cli.output import note

log = structlog.get_logger()


async def until_ready(home: Home, with_node: bool) -> list[Node]:
    """The online nodes."""
    while True:
        # A new channel tries at once, where an old one would wait out its backoff.
        try:
            async with AsyncClient(
                home.config["address"], project="default", home=home, retry_for=0
            ) as client:
                nodes = [node for node in (await client.call(ListNodesRequest())).nodes if node.online]
            if nodes or not with_node:
                return nodes
        except TaskyardError as error:
            if error.code not in (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED):
                log.warning("cannot check that the services are ready", error=error.message)
                return []
        await asyncio.sleep(0.05)


def announce(home: Home, nodes: list[Node]) -> None:
    executors = executors_of(nodes)
    agents = [name for name in executors if name != "echo"]
    if agents:
        step = f'taskyard run --executor {agents[0]} --repo . "Fix the failing test"'
    elif executors:
        step = 'taskyard run --executor echo "Hello"'
    else:
        step = "taskyard doctor" if nodes else "taskyard node"
    address, console = home.config["address"], console_url(home)
    if not sys.stderr.isatty():
        log.info("ready", address=address, console=console, executors=executors, next=step)
        return
    note("\nTaskyard is ready.", "green")
    note(f"  API        {address}\n  Console    {console}\n  Executors  {', '.join(executors) or 'none'}")
    note(f"  Next       {step}\n")
