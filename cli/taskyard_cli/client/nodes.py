"""What the fleet offers."""

import re

from taskyard import AsyncClient
from taskyard.v1.fleet_service_pb2 import Node
from taskyard_cli.output.formatting import short_node
from taskyard_common.offers import online_executors


async def node_id(client: AsyncClient, name: str) -> str:
    """The whole id, if `name` is an id as `taskyard nodes` shortens it. The server reads the other forms."""
    if not re.fullmatch("[0-9a-f]{8}", name):
        return name
    matches = [node.id async for node in client.nodes() if node.id.startswith(name)]
    return matches[0] if len(matches) == 1 else name


def labelled(node: Node) -> str:
    """Its name, and its id, since machines may share a name."""
    name = node.offer.name
    return node.id if name in ("", node.id) else f"{name} ({short_node(node.id)})"


async def node_labels(client: AsyncClient) -> dict[str, str]:
    return {node.id: labelled(node) async for node in client.nodes()}


async def describe_executors(client: AsyncClient) -> str:
    """The end of a message that asks for an executor."""
    names = online_executors([node async for node in client.nodes()])
    return f"the online nodes offer {', '.join(names)}" if names else "no online node offers one yet"
