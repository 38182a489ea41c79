"""What `taskyard up` checks and asks before it starts anything."""

import errno
import os
import socket
import sys
from collections.abc import Sequence

from taskyard._transport.channels import is_loopback
from taskyard.errors import TaskyardError, failed_precondition
from taskyard.home import Home, read_toml
from taskyard_cli.local.config_file import update_config
from taskyard_cli.output.printing import note
from taskyard_common.console import dialled
from taskyard_common.settings import Process, Settings, load_settings


def wrong_settings(home: Home) -> list[str]:
    """An error for each kind of process that would refuse this home. Only a server's home has link_token."""
    errors = []
    processes: tuple[Process, ...] = ("client", "node", "gateway", "scheduler")
    for process in processes:
        try:
            if process in ("client", "node") or home.get("link_token"):
                load_settings(home, process)
        except TaskyardError as error:
            errors.append(error.message)
    return list(dict.fromkeys(errors))


def is_for_one_person(settings: Settings) -> bool:
    """Whether nobody elsewhere can submit a task, directly or through a proxy."""
    addresses = [each for each in (settings.gateway_listen, settings.http_listen) if each != "off"]
    return all(map(is_loopback, addresses)) and not (settings.http_url or settings.oidc_issuer)


def check_ports(home: Home) -> None:
    """The services would find a taken port too, but only after their peers had sent it their tokens."""
    gateway, scheduler = load_settings(home, "gateway"), load_settings(home, "scheduler")
    listeners = {
        "--port": gateway.gateway_listen,
        "--http-port": gateway.http_listen,
        "--scheduler-port": scheduler.scheduler_listen,
    }
    _check_called(home, "address", load_settings(home, "client").address, gateway.gateway_listen)
    _check_called(home, "schedulers", gateway.schedulers, scheduler.scheduler_listen)
    for flag, address in listeners.items():
        if address != "off" and _is_in_use(address):
            remedy = f"stop the program that has it, or choose another with `taskyard up {flag} N`"
            raise failed_precondition(f"The port {address} is in use: {remedy}")


def _check_called(home: Home, setting: str, called: Sequence[str], listener: str) -> None:
    """After a listener was moved by hand, its peers would still call whatever is where `init` put it."""
    own = dialled(listener).replace("localhost:", "127.0.0.1:")
    if own not in called and all(each.startswith("127.0.0.1:") for each in called):
        raise failed_precondition(
            f"The setting {setting} names {', '.join(called)}, but that service listens at {listener}: "
            f"make it {own} in {home.config_file}"
        )


def _is_in_use(address: str) -> bool:
    """Any other fault of the address is for its service to explain."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def isolation_is_chosen(home: Home) -> bool:
    settings = load_settings(home, "node")
    table = read_toml(settings.node_config) if settings.node_config else {}
    return "isolation" in table or settings.node_isolation is not None


async def sandbox_problem(home: Home) -> str | None:
    from taskyard_node.sandbox import Isolation

    state = load_settings(home, "node").node_state_dir or home.path / "node"
    return await Isolation("sandbox", state).problem()


def in_background() -> bool:
    """Whether this is a shell's background job, and logs to its terminal."""
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp()
    except OSError:
        return False


def can_ask() -> bool:
    """A background job that read the terminal would be stopped."""
    return os.isatty(0) and sys.stderr.isatty() and not in_background()


def settle_isolation(home: Home) -> bool:
    """Whether agents can run. Without a sandbox that takes consent, which is asked for if it can be."""
    import asyncio

    if not (problem := asyncio.run(sandbox_problem(home))):
        return True
    note(problem, "yellow")
    if not can_ask():
        return False
    note("Without a sandbox, agents and commands can read and change whatever you can.")
    print('Run them anyway, with isolation "host"? [y/N] ', end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        return False
    choice = "host" if answer.strip().lower() in ("y", "yes") else "sandbox"
    update_config(home.config_file, {"node_isolation": choice})
    note(f'Saved as node_isolation = "{choice}" in {home.config_file}', "dim")
    return choice == "host"
