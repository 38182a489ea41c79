"""Tie a pending task to one node."""

import click

from taskyard import AsyncClient
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.nodes import node_id
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import show
from taskyard_cli.parsing.flags import WrongUsage, argument, switch, task_id_argument
from taskyard_cli.tasks.submission import warn_if_unschedulable


@click.command(help=__doc__)
@task_id_argument
@argument("node", "[NODE]", "The node's id or name.", default="")
@switch("--any anywhere", "Free the task for any node.")
@with_client
async def assign(client: AsyncClient, task_id: str, node: str, anywhere: bool) -> None:
    if bool(node) == anywhere:
        raise WrongUsage("Name a node, or give --any to free the task")
    task = await client.assign(task_id, await node_id(client, node))
    show(task, f"Assigned {short(task.id)} to {node or 'any node'}.")
    await warn_if_unschedulable(client, [task])
