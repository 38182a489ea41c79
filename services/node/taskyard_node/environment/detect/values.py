"""Values in a parsed manifest. What is missing or of the wrong type reads as empty."""

from typing import Any

Table = dict[str, Any]


def get(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def table(value: Any, *keys: str) -> Table:
    found = get(value, *keys)
    return (
        {key: each for key, each in found.items() if isinstance(key, str)} if isinstance(found, dict) else {}
    )


def string(value: Any, *keys: str) -> str:
    found = get(value, *keys)
    return found.replace("\0", "") if isinstance(found, str) else ""


def items(value: Any, *keys: str) -> list[Any]:
    """A list's items. A lone value counts as one."""
    found = get(value, *keys)
    return found if isinstance(found, list) else [] if found is None else [found]


def strings(value: Any, *keys: str) -> list[str]:
    return [each for each in map(string, items(value, *keys)) if each]
