"""Checks of single fields. Each raises an error that names the field."""

import math
import re
from collections.abc import Sequence, Sized

from google.protobuf.duration_pb2 import Duration
from google.protobuf.struct_pb2 import Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp

from taskyard._support.limits import MAX_JSON_DEPTH, MAX_NAME_LENGTH, MAX_NOTE_BYTES
from taskyard._support.times import seconds
from taskyard.errors import invalid, quoted
from taskyard.v1.task_pb2 import Budget, TaskPhase

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SLUG = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")
_YEAR_3000 = 32_503_680_000
_LONGEST_SECONDS = 30 * 86_400


def line(field: str, value: str, longest: int = MAX_NAME_LENGTH) -> None:
    if len(value) > longest:
        raise invalid(f"{field} has {len(value):,} characters and the limit is {longest:,}: shorten it")
    if _CONTROL.search(value):
        raise invalid(f"{field} {quoted(value)} holds a control character: remove it")


def name(field: str, value: str) -> None:
    if not value.strip():
        raise invalid(f"{field} is empty: give it a value")
    line(field, value)


def names(field: str, values: Sequence[str], most: int, longest: int = MAX_NAME_LENGTH) -> None:
    at_most(field, values, most)
    for value in values:
        if not value.strip():
            raise invalid(f"{field} has an empty entry: remove it")
        line(field, value, longest)


def slug(field: str, value: str) -> None:
    if not _SLUG.fullmatch(value):
        raise invalid(
            f"{field} {quoted(value)} will not do: use up to 63 lower-case letters, digits and dashes"
        )


def principal_name(value: str) -> str:
    """Names are often e-mail addresses, which people write in either case."""
    plain = value.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._+@-]{0,127}", plain):
        raise invalid(f"The name {quoted(value)} will not do: use up to 128 letters, digits and . _ + @ -")
    return plain


def text(field: str, value: str, max_bytes: int = MAX_NOTE_BYTES) -> None:
    if (size := len(value.encode())) > max_bytes:
        raise invalid(f"{field} is {size:,} bytes and the limit is {max_bytes:,}: shorten it")


def at_most(field: str, values: Sized, most: int) -> None:
    if len(values) > most:
        raise invalid(f"{field} has {len(values):,} entries and the limit is {most:,}: give fewer")


def between(field: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise invalid(f"{field} is {value:,}: give a number from {least:,} to {most:,}")


def phases(field: str, values: Sequence[int]) -> None:
    for value in values:
        between(field, value, 1, max(TaskPhase.values()))


def timestamp(field: str, value: Timestamp) -> None:
    if not (0 <= value.seconds < _YEAR_3000 and 0 <= value.nanos < 1e9):
        raise invalid(f"{field} is not a time between 1970 and 3000: check its unit")


def duration(field: str, value: Duration) -> None:
    if not (0 < seconds(value) <= _LONGEST_SECONDS and 0 <= value.nanos < 1e9):
        raise invalid(f"{field} is {seconds(value):,.12g} s: give a time above zero and up to 30 days")


def budget(field: str, value: Budget) -> None:
    between(f"{field}.tokens", value.tokens, 0, 10**15)
    between(f"{field}.cost_usd", value.cost_usd, 0, 10**9)


def json_value(field: str, value: Struct | Value, exact: bool = False) -> None:
    """Refuse what could not be shown as JSON, or parsed again inside a larger message.

    With `exact`, also what may be a 64-bit id that the caller's protobuf library has rounded.
    """
    # A Struct is itself the first level, and a Value only holds it.
    level, levels = (
        (list(value.fields.values()), MAX_JSON_DEPTH)
        if isinstance(value, Struct)
        else ([value], MAX_JSON_DEPTH + 1)
    )
    for _ in range(levels):
        deeper: list[Value] = []
        for each in level:
            kind = each.WhichOneof("kind")
            if kind == "struct_value":
                deeper += each.struct_value.fields.values()
            elif kind == "list_value":
                deeper += each.list_value.values
            elif kind == "number_value" and not math.isfinite(each.number_value):
                raise invalid(f"{field} holds {each.number_value}, which JSON cannot: send it as a string")
            elif exact and kind == "number_value" and 2**53 <= abs(each.number_value) <= 2**64:
                number = f"{each.number_value:.0f}"
                raise invalid(f"{field} holds {number}, whose last digits may be lost: send it as a string")
        if not deeper:
            return
        level = deeper
    raise invalid(f"{field} is nested more than {MAX_JSON_DEPTH} levels deep: flatten it")
