"""Make the Secrets of an installation on Kubernetes."""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

from taskyard._support.limits import KIB
from taskyard.errors import invalid, quoted
from taskyard_cli.credentials.cluster_secrets import ClusterSecrets
from taskyard_cli.output.printing import note
from taskyard_cli.parsing.flags import Group, WrongUsage, option
from taskyard_cli.parsing.inputs import read_text
from taskyard_cli.parsing.values import split_commas
from taskyard_cli.shared_flags import shared

group = Group("k8s", help=__doc__)

# A Secret holds 1 MiB in all.
_LARGEST_FILE = 256 * KIB


@group.command()
@option("--agent-key", "NAME", "A variable of this shell to give to the nodes. Repeatable.", multiple=True)
@option("--git-token", "FILE", "An HTTPS token for fetching.")
@option("--git-push-token", "FILE", "An HTTPS token for pushing.")
@option("--git-ssh-key", "FILE", "An SSH key with no passphrase.")
@option("--git-known-hosts", "FILE", "The git server's SSH host keys.")
@option("--git-ca", "FILE", "The CA of the git server's certificate.")
@option("--bridge-token", "FILE", "A Taskyard token with `write`, for the bridge.")
@option("--forge-token", "FILE", "The bridge's token for GitHub or Gitea, or a GitHub App's key.")
@option("--oidc-client-secret", "FILE", "The gateways' secret at the identity provider.")
@option("--database", "FILE", "Holds a postgresql:// URL; the dev overlay's database at first.")
@option("--database-ca", "FILE", "The CA of the database's certificate.")
@option("--host", "HOST", "A name or address of the gateway outside the cluster. Repeatable.", multiple=True)
@option("--namespace", "NAME", "The namespace; taskyard at first.")
@option("--dir folder", "DIR", "Where it keeps them; the home, or k8s/NAMESPACE in it, if absent.")
def secrets(
    agent_key: Sequence[str],
    git_token: str | None,
    git_push_token: str | None,
    git_ssh_key: str | None,
    git_known_hosts: str | None,
    git_ca: str | None,
    bridge_token: str | None,
    forge_token: str | None,
    oidc_client_secret: str | None,
    database: str | None,
    database_ca: str | None,
    host: Sequence[str],
    namespace: str | None,
    folder: str | None,
) -> None:
    """Print the Namespace and the Secrets, for `| kubectl apply --server-side -f -`.

    Repeating it keeps all that it was given or has made, and renews the certificates.
    """
    if namespace is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise WrongUsage("--namespace: use up to 63 lower-case letters, digits and dashes")
    if sys.stdout.isatty():
        raise WrongUsage("This prints secrets: add `| kubectl apply --server-side -f -`")
    files = {
        "git/token": git_token,
        "git/push_token": git_push_token,
        "git/ssh_key": git_ssh_key,
        "git/known_hosts": git_known_hosts,
        "git/ca": git_ca,
        "bridge/token": bridge_token,
        "bridge/forge": forge_token,
        "gateway/oidc_client_secret": oidc_client_secret,
        "database/database": database,
        "database/database_ca": database_ca,
    }
    given = {place: _contents(file) for place, file in files.items() if file is not None}
    given |= {f"agent-keys/{name}": _variable(name) for name in split_commas(agent_key)}
    if database is not None and not re.fullmatch(r"postgres(ql)?://\S+\n", given["database/database"]):
        raise invalid(
            "--database: the file must hold only a URL such as postgresql://USER:PASSWORD@HOST/NAME"
        )

    kept = ClusterSecrets(Path(folder) if folder else None, namespace)
    kept.update(given, split_commas(host))
    manifests = kept.manifests()
    if shared.json:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}, indent=2))
    else:
        yaml.safe_dump_all(manifests, sys.stdout, sort_keys=False)
    if not kept.has_own_database:
        note("These are for the dev overlay's database. For another, give --database FILE.", "dim")
    note(f"They are kept in {kept.home.path}: back that up, and use it as TASKYARD_HOME.", "dim")


def _contents(file: str) -> str:
    """With the line ends that ssh needs in a key, however the file was saved."""
    if "://" in file:
        raise WrongUsage("Give the path of a file that holds the URL, or - to read it from standard input")
    lines = read_text(file, _LARGEST_FILE).strip().splitlines()
    if not lines:
        raise invalid(f"{file} is empty: put the credential in it")
    return "\n".join(lines) + "\n"


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        # What was typed may be the key itself, so it is not repeated.
        raise WrongUsage(
            "--agent-key takes the name of a variable, such as OPENAI_API_KEY, without its value"
        )
    if not (value := os.environ.get(name, "").strip()):
        raise invalid(f"The variable {quoted(name)} is not set: export it first")
    return value
