"""Check git, the sandbox, the registries, the executors and the connection."""

import asyncio
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from taskyard._support.protojson import dumps
from taskyard.home import Home
from taskyard_cli.flags import shared
from taskyard_cli.output import one_line, styled
from taskyard_node.diagnosis import diagnose

app = typer.Typer()

_STYLES = {"ok": "green", "warning": "yellow", "broken": "red"}


@app.command(help=f"{__doc__} Exits 1 if something is broken.")
def doctor(
    config: Annotated[
        Path | None,
        typer.Option("--config", "--node-config", metavar="FILE", help="The node config to check."),
    ] = None,
    state_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="The node's state folder.")] = None,
) -> None:
    findings = asyncio.run(diagnose(Home(), config, state_dir, shared.project))
    is_healthy = all(finding.status != "broken" for finding in findings)
    if shared.json:
        print(dumps({"ok": is_healthy, "checks": list(map(asdict, findings))}, indent=2))
    else:
        width = max(len(finding.name) for finding in findings)
        for finding in findings:
            status = styled(f"{finding.status:7}", _STYLES[finding.status], sys.stdout)
            print(f"{status}  {finding.name:{width}}  {one_line(finding.message)}")
    raise typer.Exit(0 if is_healthy else 1)
