"""Create and list workspaces, the tenants that hold projects."""

from taskyard import AsyncClient
from taskyard.v1 import project_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.flags import Group, argument, list_by_default

group = Group("workspace", help=__doc__)


@list_by_default(group)
@with_client
async def list_workspaces(client: AsyncClient) -> None:
    """List the workspaces that you can see."""
    found = [each async for each in client.pages(api.ListWorkspacesRequest(), "workspaces")]
    show(
        api.ListWorkspacesResponse(workspaces=found), lambda: table(["name"], ([each.name] for each in found))
    )


@group.command()
@argument("name", "NAME", "Lower-case letters, digits and dashes.")
@with_client
async def create(client: AsyncClient, name: str) -> None:
    """Make a workspace."""
    workspace = (await client.call(api.CreateWorkspaceRequest(name=name))).workspace
    show(workspace, f"Created {name}. Add to it with `taskyard project create NAME --workspace {name}`.")
