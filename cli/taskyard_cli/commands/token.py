"""Create, list and revoke tokens."""

import time
from collections.abc import Sequence
from functools import partial

from taskyard import AsyncClient
from taskyard._support.enums import enum_word
from taskyard.v1 import access_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import formatting
from taskyard_cli.output.printing import note, show, table, warn
from taskyard_cli.parsing import values
from taskyard_cli.parsing.flags import Group, argument, list_by_default, option, parsed, switch
from taskyard_cli.shared_flags import shared
from taskyard_common.security.permissions import implied

group = Group("token", help=__doc__)


@list_by_default(group)
@with_client
async def list_tokens(client: AsyncClient) -> None:
    """List the tokens, without their secrets."""
    found = [token async for token in client.pages(api.ListTokensRequest(), "tokens")]
    headings = ["id", "name", "may", "projects", "state", "last used"]
    show(api.ListTokensResponse(tokens=found), lambda: table(headings, map(_row, found)))


@group.command()
@option(
    "--permission",
    "KIND",
    "read, report, write, approve, admin or node. Repeatable.",
    multiple=True,
    required=True,
)
@argument("name", "[NAME]", "Who or what will use it.", default="")
@option("--project", "NAME", "Only in this project. Repeatable.", multiple=True)
@option("--expires", "TIME", "When it ends: 2030-01-31, or 30d from now.")
@option("--as principal", "NAME", "The member that it acts as.", default="")
@option("--workspace", "NAME", "The workspace that it is bound to.", default="")
@switch("--all-workspaces", "Bind it to none. With admin, it is a system admin.")
@with_client
async def create(
    client: AsyncClient,
    permission: Sequence[str],
    name: str,
    project: Sequence[str],
    expires: str | None,
    principal: str,
    workspace: str,
    all_workspaces: bool,
) -> None:
    """Make a token and print it, once."""
    wide = bool(workspace or all_workspaces) and not shared.project
    request = api.CreateTokenRequest(
        name=name or principal or "-".join(values.split_commas(permission)).lower(),
        permissions=parsed(
            "--permission", partial(values.parse_enums, api.Permission.DESCRIPTOR), permission
        ),
        projects=values.split_commas(project or ([client.project] if client.project and not wide else [])),
        expires_at=parsed("--expires", values.parse_future, expires),
        principal=principal,
        workspace=workspace,
        all_workspaces=all_workspaces,
    )
    answer = await client.call(request)
    show(answer, answer.secret)
    token = answer.token
    note(f"Token {token.id}: {_permissions(token)} in {_projects(token)}. It is not shown again.", "dim")


@group.command()
@argument("token_id", "ID", "From `token list`.")
@switch("--with-made", "Also end the tokens that were made with it, and with those.")
@with_client
async def revoke(client: AsyncClient, token_id: str, with_made: bool) -> None:
    """End a token."""
    answer = await client.call(api.RevokeTokenRequest(id=token_id, with_made=with_made))
    token, made = answer.token, ", ".join(f"{each.id} ({each.name})" for each in answer.tokens_made)
    show(token, f"Revoked {token.id} ({token.name}){f', and {made}' if made and with_made else ''}.")
    if made and not with_made:
        warn(f"Tokens that it made still work: {made}. To end them too, repeat this with --with-made")


def _permissions(token: api.Token) -> str:
    return _words(token.permissions)


def _rights(token: api.Token) -> str:
    """What it may do today, which its holder's role may have narrowed."""
    now = token.effective_permissions
    if token.signed_in or implied(now) == implied(token.permissions):
        return _words(now)
    return f"{_words(now) or 'nothing'} (given {_permissions(token)})"


def _words(permissions: Sequence[int]) -> str:
    return ", ".join(enum_word(api.Permission.DESCRIPTOR, each) for each in permissions)


def _projects(token: api.Token) -> str:
    if token.projects:
        return ", ".join(token.projects)
    if token.all_workspaces:
        return "all workspaces"
    return f"the projects of {token.principal}" if token.principal else f"workspace {token.workspace}"


def _row(token: api.Token) -> list[str]:
    used = formatting.age(token.last_used_at) if token.HasField("last_used_at") else "never"
    name = token.name if token.principal in ("", token.name) else f"{token.name} (as {token.principal})"
    return [token.id, name, _rights(token), _projects(token), _state(token), used]


def _state(token: api.Token) -> str:
    if not token.is_active:
        return "revoked"
    if not token.HasField("expires_at"):
        return "active"
    return (
        "expired"
        if token.expires_at.seconds < time.time()
        else f"until {formatting.when(token.expires_at, '%F')}"
    )
