"""What the commands that work on the database itself have in common."""

from pathlib import Path

from taskyard_cli.output.printing import show
from taskyard_cli.parsing.flags import option

database_option = option("--database", "URL", "A database in place of the configured one.")


def report(text: str, file: Path) -> None:
    show({"file": str(file.absolute())}, text)
