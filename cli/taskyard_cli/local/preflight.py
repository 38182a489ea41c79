"""What `taskyard up` settles before it starts anything."""

import errno
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from taskyard.errors import not_now
from taskyard.home import Home, read_toml
from taskyard_cli.local.config_file import update_config
from taskyard_cli.local.setup import LISTENERS
from taskyard_cli.output.printing import note

_PORT_FLAGS = dict(zip(LISTENERS, ("--port", "--http-port", "--scheduler-port"), strict=True))


def check_ports(home: Home) -> None:
    """The services would find a taken port too, but only after their peers had sent it their tokens."""
    for name, flag in _PORT_FLAGS.items():
        address = str(home.get(name))
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        # A malformed address is for its service to explain.
        with suppress(ValueError, OverflowError):
            try:
                socket.create_server((host.strip("[]"), int(port)), family=family).close()
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    remedy = f"stop the program that has it, or choose another with `taskyard up {flag} N`"
                    raise not_now(f"The port {address} is in use: {remedy}") from None


def isolation_is_chosen(home: Home, node_config: str | None) -> bool:
    file = node_config or home.get("node_config")
    table = read_toml(Path(file).expanduser()) if file else {}
    return "isolation" in table or bool(home.get("node_isolation"))


async def sandbox_problem(home: Home) -> str | None:
    from taskyard_node.sandbox import Isolation

    state = Path(home.get("node_state_dir", home.path / "node")).expanduser()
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
