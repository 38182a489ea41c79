"""Make a private CA, and issue and renew certificates."""

from collections.abc import Sequence
from pathlib import Path

from cryptography import x509

from taskyard.home import Home
from taskyard_cli.local.config_file import update_config
from taskyard_cli.local.tls import turn_on
from taskyard_cli.output.printing import note, print_json, table
from taskyard_cli.parsing.flags import Bounded, Group, WrongUsage, argument, option, switch
from taskyard_cli.parsing.values import split_commas
from taskyard_cli.shared_flags import shared
from taskyard_common.security.authority import (
    CA_CERT,
    CERT,
    Authority,
    alternative_names,
    read_certificate,
)

group = Group("certs", help=__doc__)

host_option = option("--host", "HOST", "A name or address that clients dial. Repeatable.", multiple=True)
days_option = option(
    "--days", "N", "The days that a certificate lasts; 90 if absent.", type=Bounded(1, 3650), default=90
)
ca_option = option("--ca", "DIR", "The CA's folder; tls/ in the home if absent.", default="")
folders_argument = argument(
    "folders", "[DIR]...", "Folders with a tls.crt; this machine's if absent.", nargs=-1
)


def _folder(given: str) -> Path:
    return Path(given).expanduser().absolute() if given else Home().path / "tls"


@group.command()
@host_option
@switch("--mutual/--no-mutual", "Require a certificate from every client too.")
@days_option
@option("--ca", "DIR", "Only make a CA there, and change no setting.", default="")
def init(host: Sequence[str], mutual: bool | None, days: int, ca: str) -> None:
    """Make a CA and this machine's certificate, and turn TLS on. Repeating it keeps the CA."""
    folder, home = _folder(ca), Home()
    if ca:
        if host or mutual is not None:
            raise WrongUsage("With --ca this makes only the CA: give hosts to `taskyard certs issue`")
        _show({folder / CA_CERT: Authority.ensure(folder).certificate})
        return
    certificate = turn_on(home, split_commas(host), days)
    if mutual is not None:
        update_config(home.config_file, {"tls_client_auth": mutual})
    _show({folder / CERT: certificate})
    note(f"TLS is on from the next start. Other machines need {folder / CA_CERT} as their tls_ca.", "dim")
    if mutual:
        note("Each also needs a tls_cert and tls_key from `taskyard certs issue NAME --out DIR`.", "dim")


@group.command()
@argument("name", "NAME", "Who or what will use it.")
@option("--out", "DIR", "Where to write tls.crt, tls.key and ca.crt.", required=True)
@host_option
@days_option
@ca_option
def issue(name: str, out: str, host: Sequence[str], days: int, ca: str) -> None:
    """Issue a certificate with a new key. Without --host it serves only for a client or a node."""
    if not out:
        raise WrongUsage("--out is empty: give a folder")
    certificate = Authority(_folder(ca)).issue(name, split_commas(host), days, _folder(out))
    _show({_folder(out) / CERT: certificate})


@group.command()
@folders_argument
@days_option
@ca_option
def renew(folders: Sequence[str], days: int, ca: str) -> None:
    """Extend certificates. Running processes pick them up without a restart."""
    authority = Authority(_folder(ca))
    _show({each / CERT: authority.renew(each, days) for each in map(_folder, folders or [""])})


@group.command("show")
@folders_argument
def show_certificates(folders: Sequence[str]) -> None:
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
