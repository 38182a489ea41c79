"""Turns values as people write them into protobuf's JSON, guided by the type of each field."""

import re
from functools import lru_cache
from typing import Any

from taskyard._json_writer import is_map
from taskyard._support.protojson import (
    FieldError,
    FieldPath,
    dotted,
    dumps,
    field_named,
    loads,
    to_dict,
)
from taskyard.errors import TaskyardError, quoted
from taskyard_cli.batch.document import Bare
from taskyard_cli.parsing import values

# The flags' names work in files too.
_ALIASES = {
    "key": "idempotency_key",
    "label": "labels",
    "pr": "pull_request",
    "fallback": "fallback_executors",
    "attach": "attachments",
}
_TRUTHS = {
    **dict.fromkeys(["true", "yes", "y", "on", "1"], True),
    **dict.fromkeys(["false", "no", "n", "off", "0"], False),
}
_JSON_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?"


@lru_cache(maxsize=256)
def canonical(name: str) -> str:
    """`Max Attempts`, `max-attempts` and `maxAttempts` are all max_attempts."""
    snake = re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()
    return _ALIASES.get(snake, snake)


def is_note(name: str) -> bool:
    """A field that starts with x- is skipped. It is room for remarks and for YAML anchors."""
    return canonical(name).startswith("x_")


def convert(data: Any, descriptor: Any, path: FieldPath) -> Any:
    """What cannot be converted is left for protojson to refuse."""
    if not isinstance(data, dict):
        return data
    converted = {}
    for name, value in data.items():
        if is_note(name):
            continue
        known = canonical(name) in descriptor.fields_by_name
        field, here = field_named(descriptor, canonical(name) if known else name, path), (*path, name)
        if field.name in converted:
            raise FieldError(here, f"The field {field.name} is given twice: keep one")
        try:
            converted[field.name] = None if value is None else _field(value, field, here)
        except FieldError:
            raise
        except (ValueError, TaskyardError) as error:
            raise FieldError(here, f"{field.name}: {error}") from None
    return converted


def _field(value: Any, field: Any, path: FieldPath) -> Any:
    if not field.is_repeated:
        return _single(value, field, path)
    if isinstance(value, str):
        value = _split(value, field)
    if is_map(field):
        if field.name == "executor_models" and isinstance(value, dict):
            choice = field.message_type.fields_by_name["value"].message_type
            return {key: convert(item, choice, (*path, key)) for key, item in value.items()}
        if isinstance(value, list) and all(isinstance(pair, str) for pair in value):
            value = values.parse_labels(value)
        return {key: _text(item) for key, item in value.items()} if isinstance(value, dict) else value
    return [_single(item, field, path) for item in (value if isinstance(value, list) else [value])]


def _split(text: str, field: Any) -> Any:
    if re.match(r'\s*[\[{]\s*["\]}]', text):
        return loads(text)
    # Commands hold commas and semicolons of their own.
    items = re.split("\n" if field.name == "verify" else "[\n,;]", text)
    return [item.strip() for item in items if item.strip()]


def _single(value: Any, field: Any, path: FieldPath) -> Any:
    kind = field.message_type.name if field.message_type else ""
    if kind == "Struct":
        return loads(value) if isinstance(value, str) else _free_form(value, path)
    if field.name == "output_schema" and isinstance(value, dict):
        return dumps(_free_form(value, path))
    if field.type == field.TYPE_STRING:
        return _text(value)
    if kind == "Attachment" and isinstance(value, str):
        return {"name": str(value)}
    if kind == "Duration":
        return values.parse_duration(str(value)).ToJsonString()
    if kind == "Timestamp":
        return values.parse_future(str(value)).ToJsonString()
    if kind == "Budget" and not isinstance(value, dict):
        return to_dict(values.parse_budget(str(value)))
    if kind:
        return convert(value, field.message_type, path)
    if not isinstance(value, str):
        return value
    if field.enum_type:
        return 0 if value == field.enum_type.values[0].name else values.parse_enum(field.enum_type, value)
    if field.type == field.TYPE_BOOL:
        return _TRUTHS.get(value.lower(), value)
    return _number(value, whole=field.type != field.TYPE_DOUBLE)


def _text(value: Any) -> Any:
    if isinstance(value, int):
        return dumps(value)
    return str(value) if isinstance(value, str) else value


def _number(text: str, whole: bool) -> Any:
    spelled = text.strip().replace("\N{MINUS SIGN}", "-").removeprefix("$")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", spelled) and (whole or "," in spelled):
        raise ValueError(f"{quoted(text)} could be thousands or a fraction: write it without the separator")
    if re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?", spelled):
        number = float(spelled.replace(",", "."))
        return int(number) if number.is_integer() else number
    raise ValueError(f"{quoted(text)} is not a number: write it with digits only, like 1500")


def _free_form(value: Any, path: FieldPath) -> Any:
    """No schema says what a bare value is here, so one that YAML's versions disagree on is refused."""
    if isinstance(value, dict):
        # JSON's depth is checked later, and only YAML has bare values.
        if type(value) is dict:
            return value
        return {key: _free_form(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list) and type(value) is not list:
        return [_free_form(item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, Bare):
        return value
    lower = value.lower()
    if lower in ("true", "false"):
        return lower == "true"
    if lower in ("yes", "no", "on", "off"):
        other = dumps(_TRUTHS[lower])
    elif re.fullmatch(r"[-+]?(0\d{1,30}|\d{1,30}\.\d{1,30}0)", value):
        other = dumps(float(value)).removesuffix(".0")
    else:
        return loads(value) if re.fullmatch(_JSON_NUMBER, value) else str(value)
    where = dotted(path[-1:])
    raise FieldError(path, f'{where}: {value} could be text or {other}: write "{value}" or {other}')
