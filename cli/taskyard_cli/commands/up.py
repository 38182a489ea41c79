"""Run a scheduler, a gateway and a node here, until Ctrl-C."""

import os
from pathlib import Path
from typing import Annotated

import typer

from taskyard.home import Home
from taskyard_cli.local import preflight
from taskyard_cli.local.setup import Choices, set_up, with_init_flags
from taskyard_cli.presence import Presence

app = typer.Typer()


@app.command(help=__doc__)
@with_init_flags
def up(
    choices: Choices,
    node_config: Annotated[Path | None, typer.Option(metavar="FILE", help="The node's config.")] = None,
    no_node: Annotated[bool, typer.Option("--no-node", help="Start no node.")] = False,
) -> int:
    presence = Presence(Home())
    home = set_up(choices)
    preflight.check_ports(home)
    # TASKYARD_ADDRESS may name another installation, which this node must not join.
    env = {**os.environ, "TASKYARD_ADDRESS": str(home.config["address"])}
    if node_config:
        env["TASKYARD_NODE_CONFIG"] = str(node_config.absolute())

    # Imported this late so that commands typed right after this one find its lock.
    import asyncio

    import structlog

    from taskyard.service import configure_logging
    from taskyard_cli.local.supervisor import Supervisor

    undecided = not no_node and not preflight.isolation_is_chosen(home, node_config)
    if undecided and preflight.can_ask():
        if problem := asyncio.run(preflight.sandbox_problem(home)):
            preflight.ask_about_isolation(home, problem)
        undecided = False

    async def watch_start() -> None:
        from taskyard_cli.local.readiness import announce, until_ready

        nodes = await until_ready(home, with_node=not no_node)
        presence.mark_ready()
        if undecided and (problem := await preflight.sandbox_problem(home)):
            consent = f'to run without one, put node_isolation = "host" in {home.config_file}'
            structlog.get_logger().warning("no sandbox", problem=problem, hint=consent)
        announce(home, nodes)

    configure_logging("up", home)
    roles = ["scheduler", "gateway"] if no_node else ["scheduler", "gateway", "node"]
    return asyncio.run(Supervisor(roles, env).run(watch_start))
