"""Turning TLS on for the installation in a home."""

import socket
from collections.abc import Iterable

from cryptography import x509

from taskyard.home import Home
from taskyard_cli.local.config_file import update_config
from taskyard_cli.parsing.flags import WrongUsage
from taskyard_common.security.authority import (
    CA_CERT,
    CERT,
    KEY,
    Authority,
    alternative_names,
    is_host,
    read_certificate,
)


def turn_on(home: Home, hosts: Iterable[str], days: int = 90) -> x509.Certificate:
    """Repeating it keeps the CA, and the hosts that the certificate had."""
    folder = home.path / "tls"
    if home.get("tls_cert", str(folder / CERT)) != str(folder / CERT):
        raise WrongUsage(f"tls_cert is already {home.get('tls_cert')}: remove that setting to replace it")
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    former = alternative_names(read_certificate(folder / CERT)) if (folder / CERT).exists() else []
    own = ["localhost", "127.0.0.1", "::1", *filter(is_host, [socket.gethostname().lower()])]
    every = [*own, *(str(each.value) for each in former), *hosts]
    certificate = Authority.ensure(folder).issue("taskyard", every, days, folder)
    files = {"tls_ca": CA_CERT, "tls_cert": CERT, "tls_key": KEY}
    update_config(home.config_file, {setting: str(folder / name) for setting, name in files.items()})
    return certificate
