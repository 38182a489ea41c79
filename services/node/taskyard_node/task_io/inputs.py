"""A task's input as text."""

import json
from typing import Any

from google.protobuf.message import Message

from taskyard._support.protojson import LARGEST_EXACT_INTEGER, to_dict
from taskyard.v1.node_service_pb2 import Assignment


def plain_input(assignment: Assignment) -> str:
    """The prompt, or else the payload, followed by any amendments."""
    text = assignment.spec.prompt or to_json(assignment.spec.payload)
    return "\n\n".join([text, *assignment.amendments]) if assignment.amendments else text


def to_json(message: Message) -> str:
    return json.dumps(to_plain(message), ensure_ascii=False, sort_keys=True)


def to_plain(message: Message) -> Any:
    return _with_integers(to_dict(message, zeros=False))


def _with_integers(value: Any) -> Any:
    """Protobuf holds every number as a double, and a script that was sent 3 should not read 3.0."""
    if isinstance(value, dict):
        return {key: _with_integers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_integers(each) for each in value]
    if isinstance(value, float) and value.is_integer() and abs(value) <= LARGEST_EXACT_INTEGER:
        return int(value)
    return value
