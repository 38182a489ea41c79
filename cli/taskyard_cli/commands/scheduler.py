"""Run one scheduler."""

import click

from taskyard_cli.parsing.flags import option


@click.command(help=__doc__)
@option("--listen", "HOST:PORT", "Where gateways reach it. Overrides `scheduler_listen`.")
@option("--database", "URL", "postgresql://... or sqlite:///PATH. Overrides `database`.")
def scheduler(listen: str | None, database: str | None) -> int:
    from taskyard_scheduler.main import main

    return main(scheduler_listen=listen, database=database)
