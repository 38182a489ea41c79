"""Trading a code for this machine's own token and certificate, which are kept in the home."""

import asyncio
import hashlib
import socket
import ssl
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard import AsyncClient
from taskyard._support.durable import write_private
from taskyard.errors import Code, TaskyardError, failed_precondition
from taskyard.home import Home
from taskyard.v1 import join_service_pb2 as api
from taskyard_cli.local.config_file import update_config
from taskyard_cli.output.printing import note
from taskyard_common.security.authority import CA_CERT, CERT, KEY, public_key_of, write_key
from taskyard_common.security.invitations import from_code, to_code

_RETRY_SECONDS = 30


def join(code: str) -> None:
    """With the code that this home joined by it does nothing, so a service's command line can keep it."""
    home, invitation = Home(), from_code(code)
    folder, digest = home.path / "joined", hashlib.sha256(to_code(invitation).encode()).hexdigest()
    if (folder / "code").exists() and (folder / "code").read_text() == digest:
        return
    if (home.secrets / "link_token").exists():
        raise failed_precondition(
            f"{home.path} holds an installation of its own: set TASKYARD_HOME to another folder first"
        )
    for each in (home.path, home.secrets, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Nothing that the home had is touched until the gateway has agreed.
    with TemporaryDirectory(dir=folder) as scratch:
        token = asyncio.run(_trade(invitation, Path(scratch)))
        files = [name for name in (CA_CERT, CERT, KEY) if (Path(scratch) / name).exists()]
        for name in files:
            (Path(scratch) / name).replace(folder / name)
    write_private(home.secrets / "node_token", token + "\n")
    own = {"node_token": None, "node_renews_certificate": CERT in files}
    update_config(home.config_file, {**_settings(invitation, folder, CERT in files), **own})
    write_private(folder / "code", digest)
    note(f"Joined {invitation.address}. From now on `taskyard node` starts this node.", "green")


def _settings(invitation: api.Invitation, folder: Path, certified: bool) -> dict[str, object]:
    return {
        "address": invitation.address,
        "tls": True,
        "tls_ca": str(folder / CA_CERT) if invitation.authority else None,
        "tls_cert": str(folder / CERT) if certified else None,
        "tls_key": str(folder / KEY) if certified else None,
    }


async def _trade(invitation: api.Invitation, folder: Path) -> str:
    """Leaves the node's files in the folder, and gives its token."""
    for name, der in ((CA_CERT, invitation.authority), (CERT, invitation.certificate)):
        if der:
            write_private(folder / name, ssl.DER_cert_to_PEM_cert(der))
    if invitation.key:
        write_key(folder / KEY, invitation.key)
    update_config(folder / "config.toml", _settings(invitation, folder, bool(invitation.certificate)))

    def client(token: str) -> AsyncClient:
        return AsyncClient(invitation.address, token, home=Home(folder), retry_for=_RETRY_SECONDS)

    try:
        async with client(invitation.secret) as guest:
            token: str = (await guest.call(api.JoinNodeRequest(name=socket.gethostname()))).secret
    except TaskyardError as error:
        if error.code is not Code.UNAUTHENTICATED:
            raise
        raise failed_precondition(
            "The code has been used or has expired: get another with `taskyard nodes invite`"
        ) from None

    # The code's key has been seen by whoever saw the code.
    write_key(own := folder / "own.key")
    async with client(token) as node:
        issued = await node.call(api.IssueNodeCertificateRequest(public_key=public_key_of(own)))
    if issued.certificate:
        own.replace(folder / KEY)
        write_private(folder / CERT, issued.certificate)
    return token
