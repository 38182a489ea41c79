"""What the fleet offers."""

import re

from taskyard import AsyncClient
from taskyard_common.offers import online_executors


async def node_id(client: AsyncClient, name: str) -> str:
    """The whole id, if `name` is an id as `taskyard nodes` shortens it. The server reads the other forms."""
    if not re.fullmatch("[0-9a-f]{8}", name):
        return name
    matches = [node.id async for node in client.nodes() if node.id.startswith(name)]
    return matches[0] if len(matches) == 1 else name


async def describe_executors(client: AsyncClient) -> str:
    """The end of a message that asks for an executor."""
    names = online_executors([node async for node in client.nodes()])
    return f"the online nodes offer {', '.join(names)}" if names else "no online node offers one yet"
