"""Create and list workspaces, the tenants that hold projects."""

from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard.v1 import project_service_pb2 as api
from taskyard_cli.connection import with_client
from taskyard_cli.flags import list_by_default
from taskyard_cli.output import show, table

app = typer.Typer(help=__doc__)


@list_by_default(app)
@with_client
async def list_workspaces(client: AsyncClient) -> None:
    """List the workspaces that you can see."""
    found = [each async for each in client.pages(api.ListWorkspacesRequest(), "workspaces")]
    show(
        api.ListWorkspacesResponse(workspaces=found), lambda: table(["name"], ([each.name] for each in found))
    )


@app.command()
@with_client
async def create(
    client: AsyncClient,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Lower-case letters, digits and dashes.")],
) -> None:
    """Make a workspace."""
    workspace = (await client.call(api.CreateWorkspaceRequest(name=name))).workspace
    show(workspace, f"Created {name}. Add to it with `taskyard project create NAME --workspace {name}`.")
