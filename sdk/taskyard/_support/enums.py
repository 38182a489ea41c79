"""The protos' enums as people read them."""

from typing import Any

from google.protobuf.message import Message

from taskyard.v1.task_pb2 import TASK_STATUS_PENDING, TASK_STATUS_PROCESSING

UNFINISHED = (TASK_STATUS_PENDING, TASK_STATUS_PROCESSING)


def enum_word(enum: Any, number: int) -> str:
    """TASK_STATUS_PENDING is "pending". A value from a newer server is its number."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    value = enum.values_by_number.get(number)
    return str(value.name.removeprefix(prefix).lower() if value else number)


def word(message: Message, field: str) -> str:
    return enum_word(message.DESCRIPTOR.fields_by_name[field].enum_type, getattr(message, field))
