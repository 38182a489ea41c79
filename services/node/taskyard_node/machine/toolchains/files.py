"""Reads the managers' small files. One that is absent or broken counts as empty."""

import json
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

LARGEST = 2**20


def home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111  # Path's raises for a user with no account.


def folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def names_in(path: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(path) if not name.startswith("."))  # noqa: PTH208
    except OSError:
        return []


def text_of(path: Path | str) -> str:
    if not os.path.isfile(path):  # noqa: PTH113
        return ""
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(LARGEST)
    except OSError:
        return ""


def toml(text: str, *keys: str) -> dict[str, Any]:
    return _table(tomllib.loads, text, keys)


def json_table(text: str, *keys: str) -> dict[str, Any]:
    return _table(json.loads, text, keys)


def _table(parse: Callable[[str], Any], text: str, keys: tuple[str, ...]) -> dict[str, Any]:
    try:
        found = parse(text) if text else {}
        for key in keys:
            found = found[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
