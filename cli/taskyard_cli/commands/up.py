"""Run a scheduler, a gateway, a node and any bridges here, until Ctrl-C.

It runs `init` first, and restarts a process that dies. Ctrl-C lets running tasks finish for the node's
`drain_seconds`, and a second one checkpoints them and stops at once. If a process is misconfigured, it
stops the others and exits 1.
"""

import os
import shlex
from pathlib import Path

import click

from taskyard.home import Home
from taskyard_cli.client.startup import StartupLock
from taskyard_cli.local.children import Children
from taskyard_cli.local.setup import InitOptions, set_up, with_init_flags
from taskyard_cli.parsing.flags import option, switch


def _bridges(home: Home, lines: list[str]) -> dict[str, list[str]]:
    try:
        split = [shlex.split(line) for line in lines]
    except ValueError as error:
        raise home.wrong_setting("bridges", "", str(error).lower()) from None
    if not all(split):
        raise home.wrong_setting("bridges", "", "one of them is empty")
    return {f"bridge {number}": ["bridge", *words] for number, words in enumerate(split, 1)}


@click.command(help=__doc__)
@option("--node-config", "FILE", "The node's config. Overrides `node_config`.")
@switch("--no-node", "Start no node.")
@with_init_flags
def up(options: InitOptions, node_config: str | None, no_node: bool) -> int:
    lock = StartupLock(Home())
    home = set_up(options)
    # These are a client's: the scheduler would make the token the admin's, and the address may be that of
    # another installation, which this node must not join.
    for name in ("TASKYARD_TOKEN", "TASKYARD_ADDRESS"):
        os.environ.pop(name, None)
    if node_config:
        os.environ["TASKYARD_NODE_CONFIG"] = str(Path(node_config).absolute())

    # Slow to import, and other commands wait for `up` only once it holds the lock.
    from taskyard_cli.local import preflight
    from taskyard_common.settings import load_settings

    if preflight.in_background() and "log_level" not in load_settings(home, "up").model_fields_set:
        os.environ["TASKYARD_LOG_LEVEL"] = "warning"  # The terminal is in use for other commands.
    if home.get("node_personal_files", "") == "" and preflight.is_for_one_person(
        load_settings(home, "gateway")
    ):
        os.environ["TASKYARD_NODE_PERSONAL_FILES"] = "true"
    preflight.check_ports(home)
    undecided = not no_node and not preflight.isolation_is_chosen(home)
    if undecided and preflight.can_ask():
        preflight.settle_isolation(home)
        undecided = False
    services = ["scheduler", "gateway"] if no_node else ["scheduler", "gateway", "node"]
    children = Children(
        {each: [each] for each in services} | _bridges(home, load_settings(home, "up").bridges)
    )

    # These load while the children do.
    import asyncio

    from taskyard_cli.local.readiness import announce, until_ready, warn_without_sandbox
    from taskyard_cli.local.supervisor import Supervisor
    from taskyard_common.service.running import configure_logging

    async def watch_start() -> None:
        nodes = await until_ready(home, with_node=not no_node)
        lock.mark_ready()
        await announce(home, nodes)
        if undecided:
            await warn_without_sandbox(home)

    configure_logging("up", home)
    return asyncio.run(Supervisor(children).run(watch_start()))
