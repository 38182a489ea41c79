"""Keep the project's secrets, for the repositories that name them in taskyard.toml."""

import os
import re
import sys
from collections.abc import Sequence
from getpass import getpass

import click

from taskyard import AsyncClient
from taskyard._support.durable import write_private
from taskyard._support.enums import word
from taskyard._support.limits import KIB
from taskyard.errors import failed_precondition, invalid
from taskyard.home import Home
from taskyard.v1 import secret_service_pb2 as api
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import formatting
from taskyard_cli.output.printing import note, print_json, say, show, table, warn
from taskyard_cli.parsing.flags import Group, WrongUsage, argument, list_by_default, option, switch
from taskyard_cli.parsing.inputs import read_text
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.granted_repos import granted_repos
from taskyard_common.security.secret_keys import key_id, new_key, split_keys

group = Group("secret", help=__doc__)

name_argument = argument("name", "NAME", "The variable that holds it, such as NPM_TOKEN.")

_SCOPES = {"setup": api.SECRET_SCOPE_SETUP, "task": api.SECRET_SCOPE_TASK}
_NOT_ON_THE_COMMAND_LINE = (
    "A value is not taken on the command line, where history and other users would see it: "
    "give only NAME, and type the value at the prompt or pipe it in"
)


@list_by_default(group)
@with_client
async def list_secrets(client: AsyncClient) -> None:
    """List the project's secrets. Values are never shown."""
    answer = await client.call(api.ListSecretsRequest())
    show(answer, lambda: _describe(answer.secrets))
    if locked := [each.name for each in answer.secrets if each.locked]:
        warn(f"The scheduler lacks the key to {', '.join(locked)}: see `taskyard secret key`")


@group.command("set", context_settings={"allow_extra_args": True})
@name_argument
@option(
    "--repo",
    "REPO",
    "A URL, folder or pattern that may use it; this one at first. Repeatable.",
    multiple=True,
)
@option(
    "--scope",
    "SCOPE",
    "setup, at first, or task: also the agent, services and checks.",
    type=click.Choice(list(_SCOPES)),
)
@option("--file", "FILE", "Read the value from a file.")
@switch("--from-env", "Read the value from the variable NAME.")
@switch("--keep-value", "Change only the repositories or the scope.")
@with_client
async def set_secret(
    client: AsyncClient,
    name: str,
    repo: Sequence[str],
    scope: str | None,
    file: str | None,
    from_env: bool,
    keep_value: bool,
) -> None:
    """Store a secret. Its value comes from a hidden prompt, or from standard input."""
    if click.get_current_context().args or "=" in name:
        raise WrongUsage(_NOT_ON_THE_COMMAND_LINE)
    if bool(file) + from_env + keep_value > 1:
        raise WrongUsage("Give one of --file, --from-env and --keep-value")
    is_new = all(each.name != name for each in (await client.call(api.ListSecretsRequest())).secrets)
    repos = await granted_repos(repo) if repo or is_new else []
    value = "" if keep_value else _value(name, file, from_env)
    answer = await client.call(
        api.SetSecretRequest(
            name=name, value=value, repos=repos, scope=_SCOPES.get(scope or "", api.SECRET_SCOPE_UNSPECIFIED)
        )
    )
    show(answer, lambda: _describe([answer.secret]))
    if is_new:
        note(f'Name it in taskyard.toml, and commit that: secrets = ["{name}"]', "dim")


@group.command()
@name_argument
@with_client
async def delete(client: AsyncClient, name: str) -> None:
    """Remove a secret."""
    show(await client.call(api.DeleteSecretRequest(name=name)), f"Deleted {name}.")


@group.command()
@with_client
async def key(client: AsyncClient) -> None:
    """Show which key the installation's secrets are encrypted under."""
    found = await client.call(api.GetEncryptionRequest())
    counts = f"{found.encrypted} encrypted, {found.plain} not encrypted, {found.locked} locked"
    show(found, f"Key {found.key_id or 'none'}: {counts}.")
    if found.next_key_id:
        note(
            f"Key {found.next_key_id} waits for {', '.join(found.waiting_for) or 'the next roll call'}.",
            "dim",
        )
    elif not found.key_id:
        warn("The scheduler has no key: run `taskyard init` on it, or set TASKYARD_SECRET_KEY")
    if found.missing_key_ids:
        warn(f"Add the key {', '.join(found.missing_key_ids)} to every scheduler's `secret_key`")


@group.command("rotate-key")
def rotate_key() -> None:
    """Put a new key first in this home's secrets/secret_key. The old ones stay, for older backups."""
    home = Home()
    file = home.secrets / "secret_key"
    if os.environ.get("TASKYARD_SECRET_KEY") or "secret_key" in home.config or not file.exists():
        raise failed_precondition(
            f"The keys are not in {file}: run this in a scheduler's home, "
            "or put a new key before the old ones wherever `secret_key` is set"
        )
    keys = [new_key(), *split_keys(home.get("secret_key"))]
    write_private(file, "\n".join(keys) + "\n")
    if shared.json:
        print_json({"key_id": key_id(keys[0]), "file": str(file)})
    else:
        say(f"The new key {key_id(keys[0])} is in {file}. Back that file up, apart from the database.")
        note("It is used once every scheduler has the file: see `taskyard secret key`.", "dim")


def _value(name: str, file: str | None, from_env: bool) -> str:
    if from_env:
        value = os.environ.get(name, "")
    elif file or not sys.stdin.isatty():
        value = re.sub(r"\r?\n\Z", "", text := read_text(file or "-", 64 * KIB))
        value = text if "\n" in value else value  # ssh refuses a key that lacks its last line end.
    else:
        value = getpass(f"Value of {name}: ")
    if not value.strip():
        raise invalid("The value is empty: give one, or --keep-value to change only the other settings")
    return value


def _describe(secrets: Sequence[api.Secret]) -> None:
    rows = (
        [
            each.name,
            word(each, "scope"),
            ", ".join(each.repos),
            formatting.when(each.updated_at),
            each.updated_by,
        ]
        for each in secrets
    )
    table(["name", "scope", "repositories", "changed", "by"], rows)
