"""Changes keys of config.toml and leaves the rest, comments included, as the user wrote it."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taskyard._support.durable import write_private
from taskyard.errors import invalid
from taskyard.home import read_toml

_HEADING = "# Taskyard's settings. The variable TASKYARD_NAME overrides the key `name`.\n"


def update_config(path: Path, changes: Mapping[str, Any]) -> None:
    """Set top-level keys. A value of None removes its key."""
    before = read_toml(path) if path.exists() else {}
    changes = {key: value for key, value in changes.items() if before.get(key) != value}
    if not changes:
        return
    text = path.read_text(encoding="utf-8-sig") if path.exists() else _HEADING
    lines = (text.removesuffix("\n") + "\n").splitlines(keepends=True)
    for key, value in changes.items():
        start, end, comment = _span(lines, key)
        setting = f"{key} = {json.dumps(value, ensure_ascii=False)}{comment}\n"
        lines[start:end] = [] if value is None else [setting]
    expected = {key: value for key, value in {**before, **changes}.items() if value is not None}
    if _parse("".join(lines)) != expected:
        raise invalid(f"Cannot change {path} safely: set {', '.join(changes)} in it by hand")
    write_private(path.resolve(), "".join(lines))


def _span(lines: list[str], key: str) -> tuple[int, int, str]:
    """The lines that set the key and the comment after them, or else the place for a new key."""
    start = after_last_key = 0
    while start < len(lines) and not lines[start].lstrip().startswith("["):
        ends = range(start + 1, len(lines) + 1)
        end = next((end for end in ends if _parse("".join(lines[start:end])) is not None), len(lines))
        statement = "".join(lines[start:end]).rstrip()
        if key in (found := _parse(statement) or {}):
            marks = (mark.start() for mark in re.finditer(r"[ \t]*#", statement))
            return start, end, next((statement[at:] for at in marks if _parse(statement[:at])), "")
        start, after_last_key = end, end if found else after_last_key
    place = after_last_key if start < len(lines) else start
    return place, place, ""


def _parse(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None
