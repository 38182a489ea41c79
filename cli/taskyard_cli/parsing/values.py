"""Durations, times, budgets and labels as people type them. Parsers raise ValueError."""

import re
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from taskyard._support.enums import enum_word
from taskyard._support.times import duration, seconds, timestamp
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import Budget

_UNITS = {
    name: length
    for names, length in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    ]
    for name in names.split()
}
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_LONGEST_SECONDS = 100 * 365 * 86400


def parse_duration(text: str) -> Duration:
    """`10m`, `1h 30m`, `2 hours`, a spreadsheet's `0:10:00`, or seconds."""
    spelled = text.strip().lower()
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", spelled):
        spelled = "{}h{}m{}s".format(*clock.groups())
    elif re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    parts = re.findall(part, spelled) if re.fullmatch(f"(?:{part})+", spelled) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{quoted(text)} is not a duration: write it like 90s, 10m or 1h30m")
    length = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if length > _LONGEST_SECONDS:
        raise ValueError(f"{quoted(text)} is over a hundred years: give a shorter time")
    return duration(length)


def parse_future(text: str) -> Timestamp:
    return _parse_time(text, +1, "from now")


def parse_past(text: str) -> Timestamp:
    return _parse_time(text, -1, "ago")


def _parse_time(text: str, direction: int, relation: str) -> Timestamp:
    spelled = text.strip()
    try:
        if re.match(r"\d{4}[-/.]\d\d[-/.]\d\d", spelled):
            day, rest = re.sub("[/.]", "-", spelled[:10]), re.sub(r" ?(UTC|z)$", "Z", spelled[10:])
            moment = datetime.fromisoformat(day + re.sub(r"^ (\d:)", r" 0\1", rest))
            return timestamp(moment.timestamp())
        # Digits alone could be a year, a time of day or a spreadsheet's day number.
        if spelled[-1:].isalpha():
            return timestamp(time.time() + direction * seconds(parse_duration(spelled)))
    except (ValueError, OverflowError):
        pass
    raise ValueError(
        f"{quoted(text)} is not a time: write it like 2030-01-31 09:00, or 2h for 2 hours {relation}"
    )


def parse_budget(text: str) -> Budget:
    """Dollars (`5usd`, `$5`), tokens (`200k`, `5000tokens`), or both after a comma. `0` is no limit."""
    budget = Budget()
    for part in text.lower().replace(" ", "").split(","):
        dollars = re.fullmatch(rf"\$({_NUMBER})|({_NUMBER})(?:usd|\$)", part)
        tokens = re.fullmatch(rf"({_NUMBER})(?:([km])|([km]?)tokens)", part)
        if dollars and not budget.cost_usd:
            budget.cost_usd = float(dollars[1] or dollars[2])
        elif tokens and not budget.tokens:
            unit = {"k": 1e3, "m": 1e6}.get(tokens[2] or tokens[3], 1)
            if unit == 1 and "." in tokens[1]:
                raise ValueError(f"{quoted(text)} has a fraction of a token: write it like 1500tokens")
            budget.tokens = round(float(tokens[1]) * unit)
        elif text != "0":
            raise ValueError(f"{quoted(text)} is not a budget: write 5usd, 200k (tokens) or 5usd,200k")
    return budget


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not key or not equals:
            raise ValueError(f"{quoted(pair)} is not a label: write it as KEY=VALUE")
        if labels.setdefault(key, value) != value:
            raise ValueError(f"The label {quoted(key)} has two values: keep one")
    return labels


def split_commas(texts: Iterable[str] | None) -> list[str]:
    """An empty item stays, to be refused: `--after "$ID"` with no ID must not mean "at once"."""
    return [item.strip() for text in texts or () for item in text.split(",")]


def parse_enum(enum: Any, text: str) -> Any:
    """A value of a protobuf enum's descriptor, by its short name or its full one, in any case."""
    for value in enum.values[1:]:
        if text.strip().lower().replace("-", "_") in (value.name.lower(), enum_word(enum, value.number)):
            return value.number
    from taskyard._support.protojson import suggestion

    words = [enum_word(enum, value.number) for value in enum.values[1:]]
    raise ValueError(f"{quoted(text)} is not known: {suggestion(text, words)}")


def parse_enums(enum: Any, texts: Iterable[str]) -> list[int]:
    return [parse_enum(enum, text) for text in split_commas(texts)]
