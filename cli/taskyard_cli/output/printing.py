"""Results to stdout, progress to stderr, and other people's text as text."""

import os
import re
import shutil
import sys
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from taskyard_cli.shared_flags import shared
from taskyard_common.colours import uncoloured

if TYPE_CHECKING:
    from google.protobuf.message import Message

# Control characters but tab and newline, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_STATE_STYLES = {
    "completed (verified)": "green",
    "completed (checks_changed)": "yellow",
    **dict.fromkeys(["completed", "online", "active"], "green"),
    **dict.fromkeys(["failed", "offline"], "red"),
    **dict.fromkeys(
        ["pending", "awaiting_approval", "awaiting_pick", "blocked", "scheduled", "retrying", "queued"],
        "yellow",
    ),
    **dict.fromkeys(["needs_input", "cordoned", "drained", "paused"], "yellow"),
    **dict.fromkeys(["cancelled", "revoked", "expired"], "dim"),
    **dict.fromkeys(["processing", "running"], "cyan"),
}
_TASK_COMMAND = re.compile(r"taskyard (?=(?:[a-z]+ ){1,2}(?:-f )?[0-9a-f]{8}\b)")
_GAP = "  "
_NARROWEST = 8


def plain(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    text = uncoloured(text).replace("\r\n", "\n")
    return _UNSAFE.sub(lambda found: repr(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return " ".join(plain(text).split())


def in_project(advice: str) -> str:
    """A command on a task finds it only in its project, so advice repeats the --project that was given."""
    if not shared.project:
        return advice
    return _TASK_COMMAND.sub(lambda _: f"taskyard --project {shared.project} ", advice)


def styled(text: str, style: str, stream: TextIO) -> str:
    if style and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    return text


def say(text: str, style: str = "") -> None:
    """A line of the result."""
    print(styled(plain(text), style, sys.stdout))


def note(text: str, style: str = "") -> None:
    """A line of progress or advice."""
    print(styled(plain(in_project(text)), style, sys.stderr), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {one_line(text)}", "yellow")


def print_json(message: "Message | dict[str, object]", indent: int | None = 2) -> None:
    from taskyard._support.protojson import dumps, to_json

    print(dumps(message, indent) if isinstance(message, dict) else to_json(message, indent), flush=True)


async def print_json_items(field: str, items: "AsyncIterable[Message]", as_lines: bool = False) -> None:
    """One object with a list of any length or, for a stream that may never end, an object on each line."""
    from taskyard._support.protojson import to_json

    opening = f'{{"{field}": ['
    separator = opening
    async for item in items:
        if as_lines:
            print_json(item, indent=None)
        else:
            print(f"{separator}\n  {to_json(item)}", end="")
            separator = ","
    if not as_lines:
        print("\n]}" if separator == "," else opening + "]}")


def show(message: "Message | dict[str, object]", for_people: str | Callable[[], object]) -> None:
    """The message under --json. Otherwise a line of text, or whatever the function prints."""
    if shared.json:
        print_json(message)
    elif isinstance(for_people, str):
        say(for_people)
    else:
        for_people()


def fields(rows: Iterable[tuple[str, object]]) -> None:
    """Names and values in two columns. Rows with an empty value are left out."""
    filled = [(name, plain(str(value)).rstrip("\n")) for name, value in rows if value != ""]
    width = max((len(name) for name, _ in filled), default=0)
    for name, value in filled:
        aligned = value.replace("\n", "\n" + " " * width + _GAP)
        label = styled(name.ljust(width), "dim", sys.stdout)
        print(label + _GAP + styled(aligned, _STATE_STYLES.get(value, ""), sys.stdout))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """One line a row. On a terminal the widest columns are cut to fit; in a pipe nothing is."""
    lines = [[one_line(str(cell)) for cell in row] for row in rows]
    if not lines:
        note(empty or "None.")
        return
    lines.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
        # The first column names the row in other commands, so it stays whole.
        while sum(widths) > room and (widest := max(widths[1:], default=0)) > _NARROWEST:
            widths[widths.index(widest, 1)] -= 1
    for number, line in enumerate(lines):
        cells = [
            styled(
                fit(cell, width),
                _STATE_STYLES.get(cell.partition(" (")[0], "") if number else "bold",
                sys.stdout,
            )
            for cell, width in zip(line, widths, strict=True)
        ]
        print(_GAP.join(cells).rstrip())


def cut(text: str, width: int) -> str:
    return text if _width(text) <= width else fit(text, width)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def fit(text: str, width: int) -> str:
    if (spare := width - _width(text)) >= 0:
        return text + " " * spare
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"
