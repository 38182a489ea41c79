"""Text from a file or from standard input."""

import sys
from contextlib import nullcontext
from pathlib import Path

from taskyard.errors import invalid
from taskyard_cli.output.formatting import size
from taskyard_cli.output.printing import note


def read_text(file: str, limit: int) -> str:
    """`-` is standard input."""
    name = "Standard input" if file == "-" else file
    if file == "-" and sys.stdin.isatty():
        note("Reading from the terminal; end with Ctrl-D.", "dim")
    with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        raise invalid(f"{name} is over the limit of {size(limit)}: shorten or split it")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise invalid(f"{name} is not UTF-8 text (line {line}): save it as UTF-8") from None
