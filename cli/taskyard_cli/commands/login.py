"""Sign in to an installation, and keep its address and your token.

It opens the installation's identity provider in a browser. Where there is none, it asks for a token.
"""

import asyncio
import os
import sys
from getpass import getpass
from pathlib import Path
from urllib.parse import urlsplit

import click

from taskyard import AsyncClient
from taskyard._support.durable import write_private
from taskyard._support.limits import KIB, MIB
from taskyard._transport.channels import is_loopback
from taskyard.errors import Code, TaskyardError, failed_precondition, invalid, quoted, unavailable
from taskyard.home import Home
from taskyard.v1.access_service_pb2 import GetIdentityRequest, GetIdentityResponse
from taskyard_cli.local.config_file import update_config
from taskyard_cli.output.printing import show, warn
from taskyard_cli.parsing.flags import argument, option, switch
from taskyard_cli.parsing.inputs import read_text


@click.command(help=__doc__)
@argument("url", "URL", "The console's address, such as https://yard.example.com.")
@option("--address", "HOST:PORT", "The gRPC API, if a proxy gives it another host or port.", default="")
@option("--ca", "FILE", "The certificate of the installation's own CA, if it has one.", default="")
@option("--workspace", "NAME", "Which one, if you have roles in several.", default="")
@switch("--with-token", "Read a token from standard input, and open no browser.")
def login(url: str, address: str, ca: str, workspace: str, with_token: bool) -> None:
    from taskyard_cli.credentials.browser_login import Console

    home, origin = Home(), _origin(url)
    if (home.secrets / "link_token").exists():
        raise failed_precondition(
            f"{home.path} holds an installation of its own, whose token would be lost: "
            "set TASKYARD_HOME to another folder, and log in there"
        )
    same, host = home.config.get("http_url") == origin, urlsplit(origin).hostname or ""
    # The config's CA may be that of another installation.
    if same or os.environ.get("TASKYARD_TLS_CA") or urlsplit(f"//{home.get('address')}").hostname == host:
        ca = ca or home.get("tls_ca", "")
    authority = read_text(str(Path(ca).expanduser()), MIB) if ca else ""
    console = Console(origin, authority, home)
    methods = console.methods()
    token = console.sign_in(methods, workspace) if methods.provider and not with_token else _ask_for_token()

    own_address = f"[{host}]:{methods.grpc_port}" if ":" in host else f"{host}:{methods.grpc_port}"
    settings = {
        "address": address or (same and home.config.get("address")) or own_address,
        "http_url": origin,
        "tls": origin.startswith("https:"),
        "tls_ca": str(home.path / "ca.crt") if authority else None,
        "token": None,
    }
    identity = _check(home, settings, authority, token)
    _keep(home, settings, authority, token)
    own, projects = identity.token, ", ".join(each.project for each in identity.projects)
    show(identity, f"Signed in as {own.principal or own.name}, with the projects: {projects}.")
    for name in ("TASKYARD_TOKEN", "TASKYARD_ADDRESS"):
        if os.environ.get(name):
            warn(f"{name} is set, and comes before this login: unset it")


def _origin(url: str) -> str:
    parts = urlsplit(url.strip() if "://" in url else f"https://{url.strip()}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise invalid(f"{quoted(url)} is not the console's address: write it as https://HOST:PORT")
    if parts.scheme == "http" and not is_loopback(parts.netloc if parts.port else f"{parts.netloc}:80"):
        raise invalid("A token would cross the network in plain text: use https://")
    return f"{parts.scheme}://{parts.netloc}"


def _ask_for_token() -> str:
    token = (getpass("Token: ") if sys.stdin.isatty() else read_text("-", KIB)).strip()
    if not token:
        raise invalid("No token was given: an admin makes one with `taskyard token create`")
    return token


def _check(home: Home, settings: dict[str, object], authority: str, token: str) -> GetIdentityResponse:
    """In a scratch home, so that a login that fails leaves the one before it."""
    from tempfile import TemporaryDirectory

    async def identify(scratch: Home) -> GetIdentityResponse:
        address = str(settings["address"])
        async with AsyncClient(address=address, token=token, home=scratch, retry_for=0) as client:
            identity: GetIdentityResponse = await client.call(GetIdentityRequest())
            return identity

    with TemporaryDirectory() as folder:
        moved = {"tls_ca": f"{folder}/ca.crt"} if authority else {}
        _keep(Home(folder), {**home.config, **settings, **moved}, authority, token)
        try:
            return asyncio.run(identify(Home(folder)))
        except TaskyardError as error:
            if error.code is not Code.UNAVAILABLE:
                raise
            cause = (
                error.message.rpartition("): ")[0] + ")" if error.reason == "UNREACHABLE" else error.message
            )
            raise unavailable(
                f"{cause}: the console answers, so give the gRPC API's host and port with --address"
            ) from None


def _keep(home: Home, settings: dict[str, object], authority: str, token: str) -> None:
    home.secrets.mkdir(mode=0o700, parents=True, exist_ok=True)
    if authority:
        write_private(home.path / "ca.crt", authority)
    write_private(home.secrets / "token", token + "\n")
    update_config(home.config_file, settings)
