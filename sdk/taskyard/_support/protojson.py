"""Protobuf messages to and from JSON: the protos' own field names, zero values included."""

import json
import math
from collections.abc import Iterable
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct, Value

from taskyard._json_writer import JsonWriter, escaped, is_map
from taskyard._support.limits import MAX_JSON_DEPTH
from taskyard.errors import Code, TaskyardError, invalid, quoted

Filled = TypeVar("Filled", bound=Message)
FieldPath = tuple[str | int, ...]

LARGEST_EXACT_INTEGER = 2**53
_TIMES = ("google.protobuf.Duration", "google.protobuf.Timestamp")
_WRITERS = {zeros: JsonWriter(zeros) for zeros in (False, True)}
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class FieldError(TaskyardError):
    """A bad field. `path` leads to it, so that a caller who knows the source can name the line."""

    def __init__(self, path: FieldPath, message: str) -> None:
        super().__init__(Code.INVALID_ARGUMENT, message, metadata={"field": dotted(path)})
        self.path = path


def dotted(path: FieldPath) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    return quoted(text)[1:-1]


def to_dict(message: Message, zeros: bool = True) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(to_json(message, zeros=zeros))
    return data


def to_json(message: Message, indent: int | None = None, zeros: bool = True) -> str:
    return dumps(to_dict(message, zeros), indent) if indent else _WRITERS[zeros](message)


def dumps(value: Any, indent: int | None = None) -> str:
    return escaped(json.dumps(value, indent=indent, ensure_ascii=False) if indent else _compact(value))


def from_json(text: str | bytes, message: Filled) -> Filled:
    return from_dict(loads(text), message)


def loads(text: str | bytes) -> Any:
    """Parse JSON, refusing a repeated key. A syntax error has "line" in its metadata."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise TaskyardError(
            Code.INVALID_ARGUMENT,
            f"Not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}): fix it there",
            metadata={"line": str(error.lineno)},
        ) from None
    except UnicodeDecodeError:
        raise invalid("The JSON is not UTF-8 text: encode it as UTF-8") from None
    except RecursionError:
        raise invalid(f"The JSON is nested too deeply: keep it within {MAX_JSON_DEPTH} levels") from None
    except ValueError:
        raise invalid("The JSON holds a number with thousands of digits: send it as a string") from None


def from_dict(data: Any, message: Filled, path: FieldPath = ()) -> Filled:
    """Fill `message` from parsed JSON. `path` says where `data` stands in a larger document."""
    if isinstance(message, Value):
        check_free_form(data, path)
        return json_format.ParseDict(data, message)
    if not isinstance(data, dict):
        raise FieldError(path, f"{dotted(path) or 'The JSON'} must be an object: write it as {{...}}")
    if isinstance(message, Struct):
        check_free_form(data, path)
        message.update(data)
        return message
    seen = set()
    for name, value in data.items():
        _check_text(name, path)
        field, here = field_named(message.DESCRIPTOR, name, path), (*path, name)
        if field.name in seen:
            raise FieldError(here, f"The field {field.name} is given twice: keep one")
        seen.add(field.name)
        _fill(message, field, value, here)
    return message


def field_named(descriptor: Any, name: str, path: FieldPath = ()) -> Any:
    """The field of a message type, or an error that suggests the one that was meant."""
    field = descriptor.fields_by_name.get(name) or descriptor.fields_by_camelcase_name.get(name)
    if field is None:
        advice = suggestion(name, descriptor.fields_by_name)
        raise FieldError((*path, name), f"Unknown field {quoted(name)}: {advice}")
    return field


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = list(choices)
    close = get_close_matches(wrong[:100].lower(), names, 1) or [n for n in names if wrong and wrong in n]
    return f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(names)}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            message = f"The key {quoted(key)} appears twice in one object: keep one"
            raise TaskyardError(Code.INVALID_ARGUMENT, message, metadata={"key": key[:100]})
        found[key] = value
    return found


def _fill(message: Message, field: Any, value: Any, path: FieldPath) -> None:
    """json_format is left the small values. It is slow with long texts and payloads, and explains badly."""
    kind = field.message_type
    is_nested = kind is not None and kind.full_name not in _TIMES and not is_map(field)
    if is_nested and not field.is_repeated and value is not None:
        from_dict(value, getattr(message, field.name), path).SetInParent()
    elif is_nested and isinstance(value, list):
        for index, item in enumerate(value):
            from_dict(item, getattr(message, field.name).add(), (*path, index))
    elif field.type == field.TYPE_STRING and not field.is_repeated and isinstance(value, str):
        _check_text(value, path)
        setattr(message, field.name, value)
    else:
        for item in value if field.enum_type and isinstance(value, list) else [value]:
            _check_text(item, path)
        try:
            json_format.ParseDict({field.name: value}, message)
        except (json_format.ParseError, OverflowError):
            problem = f"{dotted(path)} cannot be {quoted(dumps(value))}: give {_expected(field)}"
            raise FieldError(path, problem) from None


def check_free_form(value: Any, path: FieldPath, levels: int = MAX_JSON_DEPTH) -> None:
    """Refuse parsed JSON that a protobuf Value cannot hold exactly."""
    if isinstance(value, dict | list):
        if levels == 0:
            raise FieldError(path, f"{dotted(path)} is over {MAX_JSON_DEPTH} levels deep: flatten it")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_text(key, path)
            check_free_form(item, (*path, key), levels - 1)
    elif isinstance(value, int) and abs(value) > LARGEST_EXACT_INTEGER:
        raise FieldError(path, f"{dotted(path)} is too large an integer to keep exactly: put it in quotes")
    elif isinstance(value, float) and not math.isfinite(value):
        raise FieldError(path, f"{dotted(path)} is not a finite number: put it in quotes")
    else:
        _check_text(value, path)


def _check_text(value: Any, path: FieldPath) -> None:
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            where = dotted(path) or "The JSON"
            raise FieldError(path, f"{where} holds half of a surrogate pair: remove it") from None


def _expected(field: Any) -> str:
    if is_map(field):
        return f"an object whose values are each {_expected(field.message_type.fields_by_name['value'])}"
    if field.enum_type:
        one = f"one of {', '.join(value.name for value in field.enum_type.values[1:])}"
    elif field.message_type:
        times = {"Duration": 'seconds, such as "600s"', "Timestamp": 'a time such as "2030-01-31T09:00:00Z"'}
        one = times.get(field.message_type.name, "an object")
    else:
        one = {
            field.CPPTYPE_STRING: "a string",
            field.CPPTYPE_BOOL: "true or false",
            field.CPPTYPE_DOUBLE: "a number",
            field.CPPTYPE_INT32: "a whole number within ±2,147,483,647",
            field.CPPTYPE_UINT32: "a whole number from 0 to 4,294,967,295",
        }.get(field.cpp_type, "a whole number")
    return f"a list, each item {one}" if field.is_repeated else one
