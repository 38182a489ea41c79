"""What the commands that work on the database itself have in common."""

from pathlib import Path
from typing import Annotated

import typer

from taskyard_cli.flags import shared
from taskyard_cli.output import say

DatabaseFlag = Annotated[str | None, typer.Option(metavar="URL", help="In place of the configured one.")]


def report(text: str, file: Path) -> None:
    if shared.json:
        from taskyard.protojson import dumps

        print(dumps({"file": str(file.absolute())}, indent=2))
    else:
        say(text)
