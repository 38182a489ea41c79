"""What the commands that work on the database itself have in common."""

from pathlib import Path
from typing import Annotated

import typer

from taskyard_cli.output import show

DatabaseFlag = Annotated[str | None, typer.Option(metavar="URL", help="In place of the configured one.")]


def report(text: str, file: Path) -> None:
    show({"file": str(file.absolute())}, text)
