"""Check git, the sandbox, the registries, the executors and the connection.

It also names a wrong setting, and what the isolation cannot enforce. Exits 1 if something is broken.
"""

import asyncio
import sys
from dataclasses import asdict
from pathlib import Path

import click

from taskyard._support.protojson import dumps
from taskyard.home import Home
from taskyard_cli.local.preflight import wrong_settings
from taskyard_cli.output.printing import one_line, styled
from taskyard_cli.parsing.flags import PATH, option
from taskyard_cli.shared_flags import shared
from taskyard_node.diagnostics.doctor import Finding, diagnose

_STYLES = {"ok": "green", "warning": "yellow", "broken": "red"}


@click.command(help=__doc__)
@option("--config --node-config", "FILE", "The node config to check, as given to `up`.", type=PATH)
@option("--state-dir", "DIR", "The node's state folder.", type=PATH)
def doctor(config: Path | None, state_dir: Path | None) -> int:
    findings = [Finding("settings", "broken", error) for error in wrong_settings(Home())]
    findings += asyncio.run(diagnose(Home(), config, state_dir, shared.project))
    is_healthy = all(finding.status != "broken" for finding in findings)
    if shared.json:
        print(dumps({"ok": is_healthy, "checks": list(map(asdict, findings))}, indent=2))
    else:
        width = max(len(finding.name) for finding in findings)
        for finding in findings:
            status = styled(f"{finding.status:7}", _STYLES[finding.status], sys.stdout)
            print(f"{status}  {finding.name:{width}}  {one_line(finding.message)}")
    return 0 if is_healthy else 1
