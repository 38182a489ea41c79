"""Run one node."""

from collections.abc import Sequence
from pathlib import Path

import click

from taskyard_cli.parsing.flags import PATH, option, switch


@click.command(help=__doc__)
@option("--config", "FILE", "The node's config. Overrides `node_config`.", type=PATH)
@option(
    "--state-dir", "DIR", "Where it keeps its id, clones and workdirs. Overrides `node_state_dir`.", type=PATH
)
@option("--gateway", "HOST:PORT", "A gateway. Repeat it to name spares.", multiple=True)
@option("--join", "CODE", "Join first, with a code from `taskyard nodes invite`.", default="")
@switch("--once", "Run one task, then exit.")
def node(config: Path | None, state_dir: Path | None, gateway: Sequence[str], join: str, once: bool) -> int:
    if join:
        from taskyard_cli.credentials import joining

        joining.join(join)

    from taskyard_node.main import main

    return main(config=config, state_dir=state_dir, gateways=gateway or (), once=once)
