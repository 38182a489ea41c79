"""Make a private CA, and issue and renew certificates."""

import socket
from pathlib import Path
from typing import Annotated

import typer
from cryptography import x509

from taskyard.home import Home
from taskyard_cli.authority import CA_CERT, CERT, KEY, Authority, alternative_names, is_host, read_certificate
from taskyard_cli.flags import WrongUsage, option, shared
from taskyard_cli.local.config_file import update_config
from taskyard_cli.output import note, print_json, table
from taskyard_cli.values import split_commas

app = typer.Typer(help=__doc__)

Hosts = Annotated[list[str] | None, option("HOST", "A name or address that clients dial. Repeatable.")]
Days = Annotated[int, typer.Option(metavar="N", min=1, max=3650, help="How long it lasts.")]
CaFolder = Annotated[str, option("DIR", "The CA's folder; tls/ in the home if absent.")]
Folders = Annotated[
    list[str] | None,
    typer.Argument(metavar="[DIR]...", help="Folders with a tls.crt; this machine's if absent."),
]


def _folder(given: str) -> Path:
    return Path(given).expanduser().absolute() if given else Home().path / "tls"


@app.command()
def init(
    host: Hosts = None,
    mutual: Annotated[bool | None, typer.Option(help="Require a certificate from every client too.")] = None,
    days: Days = 90,
    ca: Annotated[str, option("DIR", "Only make a CA there, and change no setting.")] = "",
) -> None:
    """Make a CA and this machine's certificate, and turn TLS on. Repeating it keeps the CA."""
    folder, home = _folder(ca), Home()
    if ca:
        if host or mutual is not None:
            raise WrongUsage("With --ca this makes only the CA: give hosts to `taskyard certs issue`")
        _show({folder / CA_CERT: Authority.ensure(folder).certificate})
        return
    if home.get("tls_cert", str(folder / CERT)) != str(folder / CERT):
        raise WrongUsage(f"tls_cert is already {home.get('tls_cert')}: remove that setting to replace it")
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    former = alternative_names(read_certificate(folder / CERT)) if (folder / CERT).exists() else []
    own = ["localhost", "127.0.0.1", "::1", *filter(is_host, [socket.gethostname().lower()])]
    hosts = [*own, *(str(each.value) for each in former), *split_commas(host)]
    certificate = Authority.ensure(folder).issue("taskyard", hosts, days, folder)
    files = {"tls_ca": CA_CERT, "tls_cert": CERT, "tls_key": KEY}
    paths = {setting: str(folder / name) for setting, name in files.items()}
    update_config(home.config_file, paths if mutual is None else {**paths, "tls_client_auth": mutual})
    _show({folder / CERT: certificate})
    note(f"TLS is on from the next start. Other machines need {folder / CA_CERT} as their tls_ca.", "dim")
    if mutual:
        note("Each also needs a tls_cert and tls_key from `taskyard certs issue NAME --out DIR`.", "dim")


@app.command()
def issue(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who or what will use it.")],
    out: Annotated[str, option("DIR", "Where to write tls.crt, tls.key and ca.crt.")],
    host: Hosts = None,
    days: Days = 90,
    ca: CaFolder = "",
) -> None:
    """Issue a certificate with a new key. Without --host it serves only for a client or a node."""
    if not out:
        raise WrongUsage("--out is empty: give a folder")
    certificate = Authority(_folder(ca)).issue(name, split_commas(host), days, _folder(out))
    _show({_folder(out) / CERT: certificate})


@app.command()
def renew(folders: Folders = None, days: Days = 90, ca: CaFolder = "") -> None:
    """Extend certificates. Running processes pick them up without a restart."""
    authority = Authority(_folder(ca))
    _show({each / CERT: authority.renew(each, days) for each in map(_folder, folders or [""])})


@app.command("show")
def show_certificates(folders: Folders = None) -> None:
    """Say what certificates are for, and when they end."""
    paths = [each / name for each in map(_folder, folders or [""]) for name in (CERT, CA_CERT)]
    _show({path: read_certificate(path) for path in paths})


def _show(certificates: dict[Path, x509.Certificate]) -> None:
    found = [
        (str(path), [str(name.value) for name in alternative_names(each)], each.not_valid_after_utc)
        for path, each in certificates.items()
    ]
    if shared.json:
        listed = [{"path": path, "hosts": hosts, "expires_at": f"{end:%FT%TZ}"} for path, hosts, end in found]
        print_json({"certificates": listed})
    else:
        table(
            ["file", "until", "hosts"], ([path, f"{end:%F}", ", ".join(hosts)] for path, hosts, end in found)
        )
