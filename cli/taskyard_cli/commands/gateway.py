"""Run one gateway."""

from collections.abc import Sequence

import click

from taskyard_cli.parsing.flags import option


@click.command(help=__doc__)
@option(
    "--scheduler", "HOST:PORT", "A scheduler, once for each replica. Overrides `schedulers`.", multiple=True
)
@option("--listen", "HOST:PORT", "Where it serves gRPC. Overrides `gateway_listen`.")
@option("--http-listen", "HOST:PORT", "Where it serves HTTP, or off. Overrides `http_listen`.")
def gateway(scheduler: Sequence[str], listen: str | None, http_listen: str | None) -> int:
    from taskyard_gateway.main import main

    return main(schedulers=list(scheduler) or None, gateway_listen=listen, http_listen=http_listen)
