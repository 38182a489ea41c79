"""Give people and bots roles in the project."""

from functools import partial
from typing import Annotated

import typer

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1 import access_service_pb2 as api
from taskyard_cli import values
from taskyard_cli.connection import with_client
from taskyard_cli.flags import list_by_default, option, parsed
from taskyard_cli.output import show, table, warn

app = typer.Typer(help=__doc__)

Name = Annotated[str, typer.Argument(metavar="NAME", help="A short name or an e-mail address.")]


@list_by_default(app)
@with_client
async def list_members(client: AsyncClient) -> None:
    """List the project's members."""
    found = [each async for each in client.pages(api.ListMembersRequest(), "members")]
    rows = ([each.principal, word(each, "kind"), word(each, "role")] for each in found)
    show(api.ListMembersResponse(members=found), lambda: table(["name", "kind", "role"], rows))


@app.command()
@with_client
async def add(
    client: AsyncClient,
    name: Name,
    role: Annotated[str, option("ROLE", "member, admin or owner; member if absent.")] = "member",
    bot: Annotated[bool, typer.Option("--bot", help="A program, not a person.")] = False,
) -> None:
    """Add a member, or change a member's role."""
    request = api.SetMemberRequest(
        principal=name,
        role=parsed("--role", partial(values.parse_enum, api.Role.DESCRIPTOR), role),
        kind=api.PRINCIPAL_KIND_BOT if bot else api.PRINCIPAL_KIND_UNSPECIFIED,
    )
    member = (await client.call(request)).member
    show(member, f"{member.principal} has the role {word(member, 'role')}.")


@app.command()
@with_client
async def remove(client: AsyncClient, name: Name) -> None:
    """Take a member's role away. Their tokens stop working in the project."""
    answer = await client.call(api.RemoveMemberRequest(principal=name))
    show(answer, f"Removed {name}.")
    for token in answer.tokens_made:
        warn(
            f"They made the token {token.name}, which still works: `taskyard token revoke {token.id}` ends it"
        )
