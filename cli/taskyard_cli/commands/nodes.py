"""List the nodes, or invite, cordon, drain, resume or remove one."""

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard._support.times import duration
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1.join_service_pb2 import InviteNodeRequest
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.nodes import labelled, node_id
from taskyard_cli.output.formatting import count, short_node, when
from taskyard_cli.output.printing import note, one_line, say, show, table
from taskyard_cli.parsing.flags import Bounded, Group, argument, list_by_default, option
from taskyard_cli.shared_flags import shared
from taskyard_common.offers import executors_of

group = Group("nodes", help=__doc__)

name_argument = argument("name", "NODE", "The node's id or name.")


@list_by_default(group)
@with_client
async def list_nodes(client: AsyncClient) -> None:
    """List the nodes that serve the project, with the reason for each fault and parked executor."""
    nodes = [node async for node in client.nodes()]
    show(fleet.ListNodesResponse(nodes=nodes), lambda: describe(nodes))


@group.command()
@option("--address", "HOST:PORT", "Where the node reaches the gateway, if not by its own name.", default="")
@option("--minutes", "N", "How long the code works; 15 if absent.", type=Bounded(1, 1440), default=15)
@with_client
async def invite(client: AsyncClient, address: str, minutes: int) -> None:
    """Print the command that makes another machine a node. With --project, it serves only that one."""
    request = InviteNodeRequest(
        address=address, life=duration(60 * minutes), only_project=bool(shared.project)
    )
    answer = await client.call(request)
    show(answer, f"taskyard node --join {answer.code}")
    note(f"Run it on the new machine. It works once, until {when(answer.expires_at)}.", "dim")


@group.command()
@with_client
async def repos(client: AsyncClient) -> None:
    """List the repositories on the online nodes' disks, with their latest branches."""
    found = [each async for each in client.repositories()]
    rows = [[each.path, ", ".join(each.branches[:5])] for each in found]
    show(fleet.ListRepositoriesResponse(repositories=found), lambda: table(["path", "branches"], rows))


@group.command()
@name_argument
@with_client
async def cordon(client: AsyncClient, name: str) -> None:
    """Let a node finish its tasks, and give it no more."""
    node = await client.set_node_mode(await node_id(client, name), fleet.NODE_MODE_CORDONED)
    show(node, f"Cordoned {node.offer.name}: it finishes {count(node.running, 'task')} and takes no more.")


@group.command()
@name_argument
@with_client
async def drain(client: AsyncClient, name: str) -> None:
    """Move a node's tasks to others, and give it no more."""
    node = await client.set_node_mode(await node_id(client, name), fleet.NODE_MODE_DRAINED)
    show(node, f"Draining {node.offer.name}: it checkpoints its tasks, hands them back and takes no more.")


@group.command()
@name_argument
@with_client
async def resume(client: AsyncClient, name: str) -> None:
    """Give a node tasks again, and unpark its executors."""
    node = await client.set_node_mode(await node_id(client, name), fleet.NODE_MODE_ACTIVE)
    show(node, f"Resumed {node.offer.name}.")


@group.command()
@name_argument
@with_client
async def remove(client: AsyncClient, name: str) -> None:
    """Forget a node that is gone for good."""
    node = await client.remove_node(await node_id(client, name))
    show(node, f"Removed {labelled(node)}.")
    note("If the machine had a token of its own, revoke that too: see `taskyard token list`.", "dim")


def describe(nodes: list[fleet.Node]) -> None:
    headings = ["id", "name", "state", "busy", "done", "executors", "capabilities"]
    table(headings, map(_row, nodes), "No nodes. Start one with `taskyard node`.")
    for node in nodes:
        if node.fault:
            say(f"\n{one_line(f'{labelled(node)} takes no work. {node.fault}')}")
            say("It returns by itself once that is fixed.")
        for parked in node.parked_executors:
            until = f" until {when(parked.until)}" if parked.HasField("until") else ""
            say(f"\n{one_line(f'{parked.executor} is parked on {labelled(node)}{until}: {parked.message}')}")
            say(f"Fix its login there, then run `taskyard nodes resume {short_node(node.id)}`.")


def _row(node: fleet.Node) -> list[object]:
    offer, parked = node.offer, {each.executor for each in node.parked_executors}
    active = "faulty" if node.fault else "online"
    state = active if node.mode == fleet.NODE_MODE_ACTIVE else word(node, "mode")
    return [
        short_node(node.id),
        offer.name,
        state if node.online else "offline",
        f"{node.running}/{offer.slots}",
        node.completed,
        ", ".join(name + " (parked)" * (name in parked) for name in executors_of(node)),
        ", ".join(offer.capabilities),
    ]
