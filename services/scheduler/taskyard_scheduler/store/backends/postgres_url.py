"""Reading the URLs that hosts hand out. They are written for libpq, and asyncpg knows only some options."""

import os
import re
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from taskyard.errors import TaskyardError, invalid

_CONNECT_SECONDS = 5
# These tune one client library or another. asyncpg would pass them to the server, which refuses them.
_IGNORED = (
    *("fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni", "tcp_user_timeout"),
    *("keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval"),
    *("connection_limit", "pgbouncer", "pool_timeout", "supa"),
)
_ON_THIS_MACHINE = re.compile(r"(/.*|localhost|127(\.\d+){3}|\[::1\]|::1)?(:\d*)?", re.IGNORECASE)


class Address(NamedTuple):
    url: str
    connect_seconds: int
    # If given, it replaces the URL's TLS options.
    tls: ssl.SSLContext | None


def read_url(url: str) -> Address:
    try:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query, strict_parsing=True))
        # To libpq, zero means for ever. A scheduler tries again for ever instead.
        seconds = max(int(options.pop("connect_timeout", 0)), 0) or _CONNECT_SECONDS
    except ValueError:
        raise bad_url() from None
    # A password with a bare / ? # or @ would be read as a host or a name, and then shown in errors.
    if parts.netloc.count("@") > 1 or parts.fragment or ("@" in url and "@" not in parts.netloc):
        raise bad_url()
    for name in _IGNORED:
        options.pop(name, None)
    if options.get("gssencmode") in ("disable", "prefer"):
        del options["gssencmode"]
    hosts = f"{unquote(parts.netloc.rpartition('@')[2])},{options.get('host', '')}"
    if not (parts.hostname or "host" in options):
        hosts = os.environ.get("PGHOST", "")
    if not all(map(_ON_THIS_MACHINE.fullmatch, hosts.split(","))):
        _verify_by_default(options)
    tls = _tls(options)
    return Address(url.partition("?")[0] + (f"?{urlencode(options)}" if options else ""), seconds, tls)


def _verify_by_default(options: dict[str, str]) -> None:
    """libpq's default gives the password and all data to whoever answers, in the clear if they ask."""
    if "sslmode" in options or "PGSSLMODE" in os.environ:
        return
    options["sslmode"] = "verify-full"
    if not ("PGSSLROOTCERT" in os.environ or Path("~/.postgresql/root.crt").expanduser().exists()):
        options.setdefault("sslrootcert", "system")


def _tls(options: dict[str, str]) -> ssl.SSLContext | None:
    binding = options.pop("channel_binding", "prefer")
    if binding not in ("disable", "prefer", "require"):
        raise bad_url()
    # asyncpg cannot bind channels. Checking the certificate shuts out a man in the middle as well.
    if binding == "require":
        options.setdefault("sslrootcert", "system")
    elif options.get("sslrootcert") != "system":
        return None
    if options.get("sslmode") == "disable":
        raise invalid("The setting `database` both needs TLS and disables it: take out sslmode=disable")
    if options["sslrootcert"] != "system":
        if options.get("sslmode") != "verify-ca":
            options["sslmode"] = "verify-full"
        return None
    context = ssl.create_default_context()
    try:
        if "sslcert" in options:
            context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword", ""))
        if "sslcrl" in options:
            context.load_verify_locations(options["sslcrl"])
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    except OSError:
        raise invalid("The setting `database` names a certificate or key that cannot be read") from None
    return context


def bad_url() -> TaskyardError:
    return invalid(
        "The setting `database` is not a valid PostgreSQL URL: "
        "write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
        "percent-encode any / ? # @ in its parts, and check options such as sslmode"
    )
