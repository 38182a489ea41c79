"""Messages as compact JSON: the text that protobuf's json_format would give, in a fraction of the time.

json_format works out anew, for each field of each message, how to write it. Here that is done once for each
set of fields that a type of message comes with.
"""

import math
import re
from base64 import b64encode
from collections.abc import Callable
from functools import lru_cache
from json.encoder import encode_basestring
from operator import call
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

# Gives a value's JSON.
Write = Callable[[Any], str]

# JSON allows these unescaped, but a terminal obeys them or a reader takes them for line ends.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_SHAPES_OF_A_TYPE = 256
_NOT_FINITE = {"inf": '"Infinity"', "-inf": '"-Infinity"', "nan": '"NaN"'}


def escaped(text: str) -> str:
    if text.isascii() and "\x7f" not in text:  # A hundred times quicker than the search.
        return text
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def is_map(field: Any) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


class JsonWriter:
    """Keep one, since it learns. With `zeros` it also writes the fields that have their zero value."""

    def __init__(self, zeros: bool = True) -> None:
        self._zeros = zeros
        self._types: dict[Any, Write] = {}

    def __call__(self, message: Message) -> str:
        return escaped(self._message(message.DESCRIPTOR)(message))

    def _message(self, descriptor: Any) -> Write:
        if descriptor not in self._types:
            match descriptor.full_name.removeprefix("google.protobuf."):
                case "Timestamp":
                    write: Write = _timestamp
                case "Duration":
                    write = _duration
                case "Struct" | "ListValue":
                    write = self._unwrapped(descriptor.fields[0])
                case "Value":
                    write = self._free_form()
                case _:
                    write = self._object(descriptor)
            self._types[descriptor] = write
        return self._types[descriptor]

    def _object(self, descriptor: Any) -> Write:
        @lru_cache(_SHAPES_OF_A_TYPE)
        def shape(present: tuple[Any, ...]) -> tuple[str, list[Write]]:
            parts = [f'"{field.name}":%s' for field in present]
            if self._zeros:
                absent = (each for each in descriptor.fields if not (each.has_presence or each in present))
                parts += [f'"{field.name}":{_zero(field)}' for field in absent]
            return f"{{{','.join(parts)}}}", [self._field(field) for field in present]

        def write(message: Message) -> str:
            values = dict(message.ListFields())
            template, writers = shape(tuple(values))
            return template % tuple(map(call, writers, values.values()))

        return write

    def _unwrapped(self, field: Any) -> Write:
        name, write = field.name, self._field(field)
        return lambda message: write(getattr(message, name))

    def _free_form(self) -> Write:
        # Filled in on demand, because a Value holds Values.
        @lru_cache
        def writer(kind: Any) -> Write:
            return _finite if kind.type == Field.TYPE_DOUBLE else self._field(kind)

        def write(message: Message) -> str:
            for kind, value in message.ListFields():
                return writer(kind)(value)
            return "null"

        return write

    def _field(self, field: Any) -> Write:
        if is_map(field):
            return self._map(field)
        write = self._item(field)
        return (lambda items: f"[{','.join(map(write, items))}]") if field.is_repeated else write

    def _map(self, field: Any) -> Write:
        key_field, value_field = field.message_type.fields
        label = encode_basestring if key_field.type == Field.TYPE_STRING else lambda key: f'"{key}"'.lower()
        write = self._item(value_field)
        return lambda entries: f"{{{','.join([f'{label(key)}:{write(entries[key])}' for key in entries])}}}"

    def _item(self, field: Any) -> Write:
        return _scalar(field) if field.message_type is None else self._message(field.message_type)


class _EnumNames(dict[int, str]):
    def __missing__(self, number: int) -> str:
        return str(number)


def _scalar(field: Any) -> Write:
    match field.cpp_type:
        case Field.CPPTYPE_STRING:
            return encode_basestring if field.type == Field.TYPE_STRING else _bytes
        case Field.CPPTYPE_ENUM if field.enum_type.full_name == "google.protobuf.NullValue":
            return lambda _: "null"
        case Field.CPPTYPE_ENUM:
            return _EnumNames({each.number: f'"{each.name}"' for each in field.enum_type.values}).__getitem__
        case Field.CPPTYPE_BOOL:
            return ("false", "true").__getitem__
        case Field.CPPTYPE_INT64 | Field.CPPTYPE_UINT64:
            return '"%d"'.__mod__
        case Field.CPPTYPE_DOUBLE:
            return _double
        case _:
            return repr


def _zero(field: Any) -> str:
    return "{}" if is_map(field) else "[]" if field.is_repeated else _scalar(field)(field.default_value)


def _bytes(value: bytes) -> str:
    return f'"{b64encode(value).decode()}"'


def _double(value: float) -> str:
    return _NOT_FINITE.get(text := repr(value), text)


def _finite(value: float) -> str:
    if not math.isfinite(value):
        raise ValueError(f"A Value holds {value}, which JSON cannot")
    return repr(value)


def _duration(length: Any) -> str:
    return f'"{length.ToJsonString()}"'


@lru_cache(1024)
def _second(seconds: int) -> str:
    return Timestamp(seconds=seconds).ToJsonString().removesuffix("Z")


def _timestamp(time: Timestamp) -> str:
    nanos = time.nanos
    # Nearly all have whole microseconds.
    if nanos % 1_000_000 and not nanos % 1000 and 0 < nanos < 1_000_000_000:
        return f'"{_second(time.seconds)}.{nanos // 1000:06d}Z"'
    return f'"{time.ToJsonString()}"'
