"""Give people and bots roles in the project."""

from functools import partial

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard.v1 import access_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.printing import show, table, warn
from taskyard_cli.parsing import values
from taskyard_cli.parsing.flags import Group, argument, list_by_default, option, parsed, switch

group = Group("member", help=__doc__)

name_argument = argument(
    "name", "NAME", "A short name, an e-mail address, or group:NAME for a provider's group."
)


@list_by_default(group)
@with_client
async def list_members(client: AsyncClient) -> None:
    """List the project's members."""
    found = [each async for each in client.pages(api.ListMembersRequest(), "members")]
    rows = ([each.principal, word(each, "kind"), word(each, "role"), each.through] for each in found)
    show(api.ListMembersResponse(members=found), lambda: table(["name", "kind", "role", "through"], rows))


@group.command()
@name_argument
@option("--role", "ROLE", "member (the default), writer, approver, admin or owner.", default="member")
@switch("--bot", "A program, not a person.")
@with_client
async def add(client: AsyncClient, name: str, role: str, bot: bool) -> None:
    """Add a member, or change a member's role."""
    request = api.SetMemberRequest(
        principal=name,
        role=parsed("--role", partial(values.parse_enum, api.Role.DESCRIPTOR), role),
        kind=api.PRINCIPAL_KIND_BOT if bot else api.PRINCIPAL_KIND_UNSPECIFIED,
    )
    member = (await client.call(request)).member
    show(member, f"{member.principal} has the role {word(member, 'role')}.")


@group.command()
@name_argument
@switch("--with-made", "Also end the tokens that they made for others, and those made with them.")
@with_client
async def remove(client: AsyncClient, name: str, with_made: bool) -> None:
    """Take a member's role away. Their tokens stop working in the project."""
    answer = await client.call(api.RemoveMemberRequest(principal=name, with_made=with_made))
    ended = ", ".join(f"{each.id} ({each.name})" for each in answer.tokens_made if not each.is_active)
    show(answer, f"Removed {name}{ended and f', and revoked {ended}'}.")
    for token in (each for each in answer.tokens_made if each.is_active):
        warn(
            f"They made the token {token.name}, which still works: `taskyard token revoke {token.id}` ends it"
        )
