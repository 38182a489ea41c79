"""List, suspend and promote people and bots, as a system admin."""

from taskyard import AsyncClient
from taskyard._support.enums import enum_word, word
from taskyard.v1 import access_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.printing import show, table
from taskyard_cli.parsing.flags import Group, WrongUsage, argument, list_by_default, option, switch

group = Group("principal", help=__doc__)


@list_by_default(group)
@with_client
async def list_principals(client: AsyncClient) -> None:
    """List everyone, with their roles."""
    found = [each async for each in client.pages(api.ListPrincipalsRequest(), "principals")]
    show(api.ListPrincipalsResponse(principals=found), lambda: _describe(found))


@group.command("set")
@argument("name", "NAME", "The person or bot.")
@option("--workspace", "NAME", "Their workspace; default if absent.", default="")
@switch("--system-admin/--no-system-admin", "Let them manage the installation.")
@switch("--active/--suspended", "Whether their tokens work.")
@with_client
async def set_principal(
    client: AsyncClient, name: str, workspace: str, system_admin: bool | None, active: bool | None
) -> None:
    """Change a person's or bot's standing in the whole installation."""
    if system_admin is None and active is None:
        raise WrongUsage("Give --system-admin, --no-system-admin, --active or --suspended")
    request = api.SetPrincipalRequest(
        name=name, workspace=workspace, system_admin=system_admin, is_active=active
    )
    principal = (await client.call(request)).principal
    show(principal, lambda: _describe([principal]))


def _describe(principals: list[api.Principal]) -> None:
    table(["name", "workspace", "kind", "state", "roles"], map(_row, principals))


def _row(principal: api.Principal) -> list[str]:
    roles = [
        f"{enum_word(api.Role.DESCRIPTOR, role)} of {project}"
        for project, role in sorted(principal.roles.items())
    ]
    return [
        principal.name,
        principal.workspace,
        word(principal, "kind"),
        "active" if principal.is_active else "suspended",
        ", ".join(["system admin", *roles] if principal.system_admin else roles),
    ]
