"""Waits until the services answer, and says what to do next."""

import asyncio
import sys

import structlog

from taskyard import AsyncClient
from taskyard.errors import Code, TaskyardError
from taskyard.home import Home
from taskyard.v1.fleet_service_pb2 import ListNodesRequest, Node
from taskyard_cli.local.preflight import in_background, sandbox_problem
from taskyard_cli.local.sign_in import sign_in_link
from taskyard_cli.output.printing import note
from taskyard_common.console import console_url
from taskyard_common.offers import online_executors

log = structlog.get_logger()

_CODING_AGENTS = ("codex", "claude", "opencode", "acp")


async def until_ready(home: Home, with_node: bool) -> list[Node]:
    """The online nodes."""
    while True:
        # A new channel tries at once, where an old one would wait out its backoff.
        try:
            async with AsyncClient(project="default", home=home, retry_for=0) as client:
                nodes = [node for node in (await client.call(ListNodesRequest())).nodes if node.online]
            if nodes or not with_node:
                return nodes
        except TaskyardError as error:
            if error.code not in (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED):
                log.warning("cannot check that the services are ready", error=error.message)
                return []
        await asyncio.sleep(0.05)


async def _console_link(home: Home) -> str:
    try:
        async with AsyncClient(home=home, retry_for=0) as client:
            return await sign_in_link(client, console_url(home))
    except TaskyardError:
        return console_url(home)


async def announce(home: Home, nodes: list[Node]) -> None:
    executors = online_executors(nodes)
    agents = [each.name for node in nodes for each in node.offer.executors if each.kind in _CODING_AGENTS]
    if agents:
        step = f'taskyard run --executor {agents[0]} --repo . "Fix the failing test"'
    elif executors:
        step = f'taskyard run --executor {"echo" if "echo" in executors else executors[0]} "Hello"'
    else:
        step = "taskyard doctor" if nodes else "taskyard node"
    address, url = home.config["address"], console_url(home)
    if not sys.stderr.isatty():
        # Logs get shipped and shared, so they never hold a link that signs in.
        log.info("ready", address=address, console=url or "off", executors=executors, next=step)
        return
    console = await _console_link(home) if url else "off"
    note("\nTaskyard is ready.", "green")
    note(f"  API        {address}\n  Console    {console}\n  Executors  {', '.join(executors) or 'none'}")
    note(f"\nNext{'' if in_background() else ', in another terminal'}:\n  {step}\n")


async def warn_without_sandbox(home: Home) -> None:
    if problem := await sandbox_problem(home):
        consent = f'to run without one, put node_isolation = "host" in {home.config_file}'
        log.warning("no sandbox", problem=problem, hint=consent)
