"""Makes the home, its config and its secrets."""

import re
import secrets
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from taskyard._support.durable import write_private
from taskyard.errors import invalid
from taskyard.home import DEFAULT_ADDRESS, DEFAULT_HTTP_ADDRESS, DEFAULT_SCHEDULER_ADDRESS, Home
from taskyard_cli.local.config_file import update_config
from taskyard_cli.parsing.flags import Bounded, Decorator, WrongUsage, flag_group, option
from taskyard_common.console import dialled
from taskyard_common.security.secret_keys import new_key

LISTENERS = {
    "gateway_listen": DEFAULT_ADDRESS,
    "http_listen": DEFAULT_HTTP_ADDRESS,
    "scheduler_listen": DEFAULT_SCHEDULER_ADDRESS,
}


@dataclass
class InitOptions:
    ports: dict[str, int | None]
    database: str | None
    host: str = ""


def _port(flag: str, of: str, default: str) -> Decorator:
    text = f"The port of {of}; {default.rpartition(':')[2]} at first."
    return option(flag, "N", text, type=Bounded(1, 65535))


def _options(
    port: int | None, http_port: int | None, scheduler_port: int | None, database: str | None, host: str
) -> InitOptions:
    if database is not None and not re.match(r"(postgres(ql)?|sqlite)(\+\w+)?://", database):
        raise WrongUsage(
            "--database is not a database URL: write postgresql://USER@HOST/NAME or sqlite:///PATH"
        )
    if database and database.startswith("sqlite:///"):
        # Saved as typed, a relative path would mean an empty database for an `up` in another folder.
        database = f"sqlite:///{Path(database.removeprefix('sqlite:///')).expanduser().absolute()}"
    return InitOptions(
        dict(zip(LISTENERS, (port, http_port, scheduler_port), strict=True)),
        database,
        host.strip().strip("[]").lower(),
    )


with_init_flags = flag_group(
    "options",
    _options,
    _port("--port", "the gRPC API", DEFAULT_ADDRESS),
    _port("--http-port", "the console and REST", DEFAULT_HTTP_ADDRESS),
    _port("--scheduler-port", "the scheduler", DEFAULT_SCHEDULER_ADDRESS),
    option(
        "--database",
        "URL",
        "postgresql://... or sqlite:///PATH; SQLite at first. One with a password is kept in secrets/.",
    ),
    option("--host", "NAME", "Open it to the network, with TLS, under this name or address.", default=""),
)


def set_up(options: InitOptions) -> Home:
    """What exists is kept unless a flag changes it."""
    home = Home()
    changes = _addresses(home, options)
    home.secrets.mkdir(mode=0o700, parents=True, exist_ok=True)
    for folder in (home.path, home.secrets):
        if folder.stat().st_mode & stat.S_ISVTX:
            raise invalid(f"{folder} is a shared folder: set TASKYARD_HOME to a folder of your own")
        folder.chmod(0o700)
    if (database := options.database) is not None:
        has_password = re.search(r"://[^/@]*:.*@|[?&]\w*password=", database)
        changes["database"] = None if has_password else database
        if has_password:
            write_private(home.secrets / "database", database + "\n")
        else:
            (home.secrets / "database").unlink(missing_ok=True)
    if options.host:
        changes |= _open_to_network(home, options.host, changes)
    update_config(home.config_file, changes)
    for name in ("link_token", "node_token", "token"):
        if not (home.secrets / name).exists():
            write_private(home.secrets / name, f"opr_{secrets.token_hex(32)}\n", replace=False)
    if not (home.secrets / "secret_key").exists():
        write_private(home.secrets / "secret_key", f"{new_key()}\n", replace=False)
    return Home()


def _open_to_network(home: Home, host: str, addresses: dict[str, Any]) -> dict[str, Any]:
    """Turns TLS on, and gives the settings that still have to change. The scheduler stays on loopback."""
    from taskyard_cli.local.tls import turn_on  # Slow to import.

    turn_on(home, [host])
    everywhere, name = ("[::]", f"[{host}]") if ":" in host else ("0.0.0.0", host)
    found = {"gateway_listen": f"{everywhere}:{addresses['gateway_listen'].rpartition(':')[2]}"}
    if (http := addresses["http_listen"]) not in ("off", False):
        port = http.rpartition(":")[2]
        found |= {"http_listen": f"{everywhere}:{port}", "http_url": f"https://{name}:{port}"}
    return found


def _addresses(home: Home, options: InitOptions) -> dict[str, Any]:
    config, found = home.config, dict[str, Any]()
    for name, default in LISTENERS.items():
        address, port = str(config.get(name, default)), options.ports[name]
        found[name] = _with_port(address, port) if port else config.get(name, default)
    if len({str(address) for address in found.values()}) < len(found):
        raise WrongUsage(
            "Two listeners have one port: give --port, --http-port and --scheduler-port each its own"
        )
    if port := options.ports["gateway_listen"]:
        found["address"] = _with_port(str(config.get("address", dialled(found["gateway_listen"]))), port)
    elif "address" not in config:
        found["address"] = dialled(found["gateway_listen"])
    if options.ports["scheduler_listen"] or "schedulers" not in config:
        former = dialled(config.get("scheduler_listen", DEFAULT_SCHEDULER_ADDRESS))
        named = config.get("schedulers")
        others = [other for other in named if other != former] if isinstance(named, list) else []
        found["schedulers"] = list(dict.fromkeys([dialled(found["scheduler_listen"]), *others]))
    return found


def _with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0] or '127.0.0.1'}:{port}"
