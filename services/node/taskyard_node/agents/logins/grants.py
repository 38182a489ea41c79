"""The OAuth grants in a login's JSON. A grant is a table, at any depth, with a refresh token in it."""

import base64
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Table = dict[str, Any]

_REFRESH = re.compile(r"refresh([_-]?token)?", re.IGNORECASE)
_ACCESS = re.compile(r"access([_-]?token)?|token", re.IGNORECASE)
_EXPIRY = re.compile(r"expir(es|y)([_-]?(at|on|date))?", re.IGNORECASE)
_LONG_AGO, _FAR_OFF = (datetime(year, 1, 1, tzinfo=UTC) for year in (2001, 2100))
_MILLISECONDS_FROM = 10**11


def read_json(path: Path) -> Table:
    """Empty if the file is missing, or is being rewritten."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(table := json.loads(path.read_bytes()), dict):
            return table
    return {}


def grants_in(value: object, place: str = "") -> dict[str, Table]:
    """Each grant, by its path in the JSON."""
    if isinstance(value, dict) and _refresh_names(value):
        return {place: value}
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return {at: grant for key, each in inner for at, grant in grants_in(each, f"{place}/{key}").items()}


def with_grants(value: Any, change: Callable[[str, Table], Table], place: str = "") -> Any:
    """A copy in which each grant is what `change` makes of its place and itself."""
    if isinstance(value, list):
        return [with_grants(each, change, f"{place}/{key}") for key, each in enumerate(value)]
    if not isinstance(value, dict):
        return value
    table = {key: with_grants(each, change, f"{place}/{key}") for key, each in value.items()}
    return change(place, table) if _refresh_names(table) else table


def for_tasks(login: Table) -> Table:
    """With no refresh token. An agent that sees no expiry coming does not try to renew it."""
    blanked: Table = with_grants(
        login, lambda _, grant: _expiring(grant, _FAR_OFF) | dict.fromkeys(_refresh_names(grant), "")
    )
    return blanked


def expired(grant: Table) -> Table:
    return _expiring(grant, _LONG_AGO)


def expiry(grant: Table) -> float:
    """When its access token ends, as the grant says or else as the token does. Infinite if neither tells."""
    for value in _values(grant, _EXPIRY):
        with suppress(ValueError, TypeError):
            if isinstance(value, str):
                return datetime.fromisoformat(value).timestamp()
            return float(value / 1000 if value > _MILLISECONDS_FROM else value)
    for token in _values(grant, _ACCESS):
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    return math.inf


def _values(table: Table, name: re.Pattern[str]) -> Iterator[Any]:
    return (value for key, value in table.items() if name.fullmatch(key))


def _refresh_names(table: Table) -> list[str]:
    # OpenCode keeps a key that is never renewed, such as GitHub Copilot's, under both names.
    unrenewable = ["", *_values(table, _ACCESS)]
    return [
        key
        for key, value in table.items()
        if _REFRESH.fullmatch(key) and isinstance(value, str) and value not in unrenewable
    ]


def _expiring(grant: Table, when: datetime) -> Table:
    def in_form_of(old: object) -> object:
        if isinstance(old, int | float):
            return int(when.timestamp()) * (1 if 0 < old <= _MILLISECONDS_FROM else 1000)
        return when.isoformat() if isinstance(old, str) else old

    return {key: in_form_of(value) if _EXPIRY.fullmatch(key) else value for key, value in grant.items()}
