"""Tie a pending task to one node."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard_cli.connection import with_client
from taskyard_cli.display import short
from taskyard_cli.flags import TaskId, WrongUsage
from taskyard_cli.offers import node_id
from taskyard_cli.output import show
from taskyard_cli.submission import warn_of_stranded

app = typer.Typer()


@app.command(help=__doc__)
@with_client
async def assign(
    client: AsyncClient,
    task_id: TaskId,
    node: Annotated[str, typer.Argument(metavar="[NODE]", help="The node's id or name.")] = "",
    anywhere: Annotated[bool, typer.Option("--any", help="Free the task for any node.")] = False,
) -> None:
    if bool(node) == anywhere:
        raise WrongUsage("Name a node, or give --any to free the task")
    task = await client.assign(task_id, await node_id(client, node))
    show(task, f"Assigned {short(task.id)} to {node or 'any node'}.")
    await warn_of_stranded(client, [task])
