"""Run one gateway."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command(help=__doc__)
def gateway(
    scheduler: Annotated[
        list[str] | None, typer.Option(metavar="HOST:PORT", help="A scheduler. Repeat it for each replica.")
    ] = None,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where it serves gRPC.")] = None,
    http_listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where it serves HTTP, or off.")
    ] = None,
) -> int:
    from taskyard_gateway.main import main

    return main(schedulers=scheduler, gateway_listen=listen, http_listen=http_listen)
