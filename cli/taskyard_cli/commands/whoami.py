"""Say who the token is and what it may do."""

import click

from taskyard import AsyncClient
from taskyard._support.enums import enum_word, word
from taskyard.v1 import access_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import formatting
from taskyard_cli.output.printing import fields, show, table


@click.command(help=__doc__)
@with_client
async def whoami(client: AsyncClient) -> None:
    identity = await client.call(api.GetIdentityRequest())
    show(identity, lambda: _describe(identity))


def _describe(identity: api.GetIdentityResponse) -> None:
    token = identity.token
    fields(
        [
            ("name", (token.principal or token.name) + (" (system admin)" if identity.system_admin else "")),
            ("token", token.id),
            ("workspace", "all" if token.all_workspaces else token.workspace),
            ("until", formatting.when(token.expires_at) if token.HasField("expires_at") else ""),
        ]
    )
    table(["project", "role", "may"], map(_row, identity.projects))


def _row(access: api.ProjectAccess) -> list[str]:
    may = (enum_word(api.Permission.DESCRIPTOR, each) for each in access.permissions)
    return [access.project, word(access, "role") if access.role else "-", ", ".join(may)]
