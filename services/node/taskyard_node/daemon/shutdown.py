"""How a node stops: it drains, hands back what is left, and waits for acknowledgements."""

import asyncio
from collections.abc import Callable
from time import monotonic

import structlog

from taskyard._support.concurrency import until_first_ends
from taskyard_node.attempts.resources import NodeResources
from taskyard_node.daemon.control_stream import ControlStream
from taskyard_node.daemon.node import Node

log = structlog.get_logger()

# After the drain: the time for checkpoints and acknowledgements, and the share of it to wait for a gateway.
_SAVING_SECONDS = 30
_OFFLINE_SECONDS = 3


async def run_until_stopped(
    resources: NodeResources, node: Node, stream: ControlStream, stopping: asyncio.Event
) -> None:
    """Returns when the node should exit. Each signal cuts short the wait that it arrives in."""

    async def wait(done: Callable[[], object], limit: float, interval: float = 0.01) -> None:
        async def poll() -> None:
            end = monotonic() + limit
            while not done() and monotonic() < end:
                await asyncio.sleep(interval)

        await until_first_ends(poll(), stopping.wait())
        stopping.clear()

    await wait(lambda: node.finished, float("inf"), interval=0.25)
    log.info("draining", attempts=len(resources.attempts), seconds=resources.config.drain_seconds)
    node.leave()
    stream.beat()  # Its answer comes after any assignment that is still on its way.
    await wait(lambda: not resources.attempts or resources.clock.paused, resources.config.drain_seconds)
    node.hand_back("The node is shutting down")
    last_online = monotonic()

    def settled() -> bool:
        nonlocal last_online
        idle = not resources.attempts and not resources.reports.unacknowledged
        if stream.connected:
            last_online = monotonic()
            return idle and stream.answered
        return idle or monotonic() - last_online > _OFFLINE_SECONDS

    await wait(settled, _SAVING_SECONDS)
