"""Run a scheduler, a gateway and a node here, until Ctrl-C."""

import os
from pathlib import Path
from typing import Annotated

import typer

from taskyard.home import Home
from taskyard_cli.local import preflight
from taskyard_cli.local.children import Children
from taskyard_cli.local.setup import Choices, set_up, with_init_flags
from taskyard_cli.presence import Presence

app = typer.Typer()


@app.command(help=__doc__)
@with_init_flags
def up(
    choices: Choices,
    node_config: Annotated[str | None, typer.Option(metavar="FILE", help="The node's config.")] = None,
    no_node: Annotated[bool, typer.Option("--no-node", help="Start no node.")] = False,
) -> int:
    presence = Presence(Home())
    home = set_up(choices)
    if preflight.in_background() and not home.get("log_level"):
        os.environ["TASKYARD_LOG_LEVEL"] = "warning"  # The terminal is in use for other commands.
    preflight.check_ports(home)
    undecided = not no_node and not preflight.isolation_is_chosen(home, node_config)
    if undecided and preflight.can_ask():
        preflight.settle_isolation(home)
        undecided = False
    os.environ.pop("TASKYARD_TOKEN", None)  # It is a client's, and the scheduler would make it the admin's.
    # TASKYARD_ADDRESS may name another installation, which this node must not join.
    env = {**os.environ, "TASKYARD_ADDRESS": str(home.config["address"])}
    if node_config:
        env["TASKYARD_NODE_CONFIG"] = str(Path(node_config).absolute())
    children = Children(["scheduler", "gateway"] if no_node else ["scheduler", "gateway", "node"], env)

    # These load while the children do.
    import asyncio

    from taskyard_cli.local.readiness import announce, until_ready, warn_without_sandbox
    from taskyard_cli.local.supervisor import Supervisor
    from taskyard_common.service.running import configure_logging

    async def watch_start() -> None:
        nodes = await until_ready(home, with_node=not no_node)
        presence.mark_ready()
        await announce(home, nodes)
        if undecided:
            await warn_without_sandbox(home)

    configure_logging("up", home)
    return asyncio.run(Supervisor(children).run(watch_start()))
