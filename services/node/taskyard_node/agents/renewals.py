"""Which of a task's changes to a login file may reach the operator's."""

import base64
import hashlib
import json
import re
from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from typing import Any

Table = dict[str, Any]

_RENEWED_NAME = re.compile(r"(access|refresh)(_?token)?|id_?token|.*expir\w*|last_refresh", re.IGNORECASE)
_PRINTABLE = re.compile(r"[ -~]{1,16384}")


def fingerprints(table: Table, path: str = "") -> set[str]:
    """One for each nested table, since a file may hold the logins of several providers."""
    inner = (fingerprints(each, f"{path}/{key}") for key, each in table.items() if isinstance(each, dict))
    return {_fingerprint(table, path)}.union(*inner)


def renewed(old: Table, new: object, unchanged: Container[str], path: str = "") -> Table:
    """`old` with the tokens of `new`. A table's tokens are taken together or not at all."""
    if not isinstance(new, dict):
        return old
    inner = {
        key: renewed(each, new.get(key), unchanged, f"{path}/{key}")
        for key, each in old.items()
        if isinstance(each, dict)
    }
    offered = {
        key: new[key] for key in old if key not in inner and new.get(key) and _RENEWED_NAME.fullmatch(key)
    }
    fits = _fingerprint(old, path) in unchanged and all(
        _can_follow(old[key], offered[key]) for key in offered
    )
    return old | inner | (offered if fits else {})


def _can_follow(old: object, new: object) -> bool:
    """A value of another form would make the file unreadable to the operator's own CLI."""
    return (form := _form(new)) is not None and (not old or form == _form(old))


def _form(value: object) -> str | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "number" if 0 < value < 2**53 else None
    if not (isinstance(value, str) and _PRINTABLE.fullmatch(value)):
        return None
    with suppress(ValueError):
        if datetime.fromisoformat(value).tzinfo:
            return "time"
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        _, claims, _ = value.split(".")
        return f"token of {json.loads(base64.urlsafe_b64decode(claims + '=='))['sub']}"
    return "text"


def _fingerprint(table: Table, path: str) -> str:
    own = {key: each for key, each in table.items() if not isinstance(each, dict)}
    return hashlib.sha256(json.dumps([path, own], sort_keys=True).encode()).hexdigest()
