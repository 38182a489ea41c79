"""Fields of a request that come in the URL."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any

from taskyard._json_writer import is_map
from taskyard._support.enums import enum_word
from taskyard._support.protojson import suggestion
from taskyard.errors import invalid, quoted

Parameters = Mapping[str, tuple[Any, ...]]  # By name, the fields that lead to each.

_SINGULARS = {"statuses": "status", "phases": "phase", "labels": "label"}
_AS_TEXT = ("google.protobuf.Timestamp", "google.protobuf.Duration")
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}
_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")


@cache
def parameters_of(descriptor: Any) -> Parameters:
    """A filter's fields stand beside the request's own."""
    found: dict[str, tuple[Any, ...]] = {}
    for field in descriptor.fields:
        if field.name == "filter":
            found |= {name: (field, *way) for name, way in parameters_of(field.message_type).items()}
        elif field.message_type is None or is_map(field) or field.message_type.full_name in _AS_TEXT:
            found[_SINGULARS.get(field.name, field.name)] = (field,)
    return found


def as_json(pairs: Iterable[tuple[str, str]], known: Parameters, options: Collection[str]) -> dict[str, Any]:
    """What the parameters would be in the request's JSON. Options are left to the route."""
    data: dict[str, Any] = {}
    for given, text in pairs:
        if given in options:
            continue
        name = _SINGULARS.get(given, given)
        if name not in known:
            advice = suggestion(name, [*known, *options]) if known or options else "this route takes none"
            raise invalid(f"Unknown query parameter {quoted(given)}: {advice}")
        *outer, field = known[name]
        place = data.setdefault(outer[0].name, {}) if outer else data
        if is_map(field):
            key, equals, value = text.partition("=")
            if not equals or place.setdefault(field.name, {}).setdefault(key, value) != value:
                raise invalid(f"{name} cannot be {quoted(text)}: write KEY=VALUE, once for each key")
        elif field.is_repeated:
            items = text.split(",") if field.enum_type else [text]
            place.setdefault(field.name, []).extend(_value(field, item) for item in items)
        elif field.name in place:
            raise invalid(f"The query parameter {name} is given twice: keep one")
        else:
            place[field.name] = _value(field, text)
    return data


def _value(field: Any, text: str) -> Any:
    if field.enum_type:
        return short_names(field.enum_type).get(text.lower(), text)
    if field.cpp_type == field.CPPTYPE_BOOL:
        return _BOOLEANS.get(text.lower(), text)
    if field.message_type:
        # The plus of a time zone arrives as a space.
        return f"{text}s" if _SECONDS.fullmatch(text) else text.replace(" ", "+")
    return text


@cache
def short_names(enum: Any) -> dict[str, str]:
    """Such as "failed" for TASK_STATUS_FAILED."""
    return {enum_word(enum, value.number): value.name for value in enum.values[1:]}
