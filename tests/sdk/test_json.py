"""Messages are written and read as by protobuf's own json_format, and redacted as in place."""

import importlib
import json
import math
import pkgutil
import random

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message_factory import GetMessageClass

import taskyard.v1
from taskyard._json_writer import is_map
from taskyard._support.protojson import dumps, from_dict, to_json
from taskyard.redaction import ANSWER_FIELDS, REDACTED, RedactedJson, guesser
from taskyard.v1.task_pb2 import Task, TaskSpec

TYPES = [
    GetMessageClass(descriptor)
    for module in pkgutil.iter_modules(taskyard.v1.__path__, "taskyard.v1.")
    if module.name.endswith("_pb2")
    for descriptor in importlib.import_module(module.name).DESCRIPTOR.message_types_by_name.values()
]
TOKEN = "ghp_" + "a1B2" * 9
TEXTS = [
    *("", "plain", "Mixed Case", '100% %s {a} "b" \\', "\0\n\x1b\x7f\x9b\u2028\u202e", "né 漢 😀", "x" * 200),
    *(
        TOKEN,
        f"{'long ' * 40}{TOKEN}",
        "password=hunter22",
        "https://me:s3cret@example.com",
        "a1b2c3d4e5f6g7h8",
    ),
    *("api_key", "Pass-Word", "key", "input_tokens"),
]
NUMBERS = [0.0, -0.0, 1.0, -2.5, 0.1, 4321.0, 1e16, 1e-7, 5e-324, 1.7e308]
NANOS = [0, 1, 5000, 120_000_000, 123_456_000, 999_999_999]
RANGES = {
    Field.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    Field.CPPTYPE_UINT32: (0, 2**32 - 1),
    Field.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT64: (0, 2**64 - 1),
}


def scalar(rng, field):
    if field.type == Field.TYPE_BYTES:
        return rng.randbytes(rng.randrange(8))
    if field.enum_type:
        return rng.choice([*field.enum_type.values_by_number, 999])
    if field.cpp_type in RANGES:
        return rng.choice([0, 7, *RANGES[field.cpp_type]])
    if field.type == Field.TYPE_STRING:
        return rng.choice(TEXTS)
    if field.type == Field.TYPE_BOOL:
        return rng.random() < 0.5
    is_free_form = field.name == "number_value"
    return rng.choice(NUMBERS if is_free_form else [*NUMBERS, math.inf, -math.inf, math.nan])


def filled(rng, message, depth=6):
    message.SetInParent()
    match message.DESCRIPTOR.full_name:
        case "google.protobuf.Timestamp":
            message.seconds, message.nanos = rng.randint(-62135596800, 253402300799), rng.choice(NANOS)
            return message
        case "google.protobuf.Duration":
            sign = rng.choice([1, -1])
            message.seconds, message.nanos = sign * rng.choice([0, 600]), sign * rng.choice(NANOS)
            return message
    fields = [each for each in message.DESCRIPTOR.fields if depth or not each.message_type]
    for field in rng.sample(fields, min(len(fields), rng.randint(1, 5))):
        place = getattr(message, field.name)
        for _ in range(rng.randint(1, 2) if field.is_repeated else 1):
            if is_map(field):
                key_field, value_field = field.message_type.fields
                if value_field.message_type:
                    filled(rng, place[scalar(rng, key_field)], depth - 1)
                else:
                    place[scalar(rng, key_field)] = scalar(rng, value_field)
            elif field.message_type:
                filled(rng, place.add() if field.is_repeated else place, depth - 1)
            elif field.is_repeated:
                place.append(scalar(rng, field))
            else:
                setattr(message, field.name, scalar(rng, field))
    return message


def messages(seed):
    rng = random.Random(seed)
    return [filled(rng, kind()) for kind in TYPES * 3 + [Task, TaskSpec] * 200] + [kind() for kind in TYPES]


def by_protobuf(message, zeros=True):
    return MessageToDict(
        message, always_print_fields_with_no_presence=zeros, preserving_proto_field_name=True
    )


@pytest.mark.parametrize("zeros", [True, False])
def test_every_type_is_written_to_the_letter_as_protobuf_would(zeros):
    for message in messages(seed=int(zeros)):
        expected = by_protobuf(message, zeros)
        assert to_json(message, zeros=zeros) == dumps(expected)
        assert to_json(message, indent=2, zeros=zeros) == dumps(expected, indent=2)


def test_every_type_is_read_as_protobuf_would():
    for message in messages(seed=2):
        data = MessageToDict(message)
        assert by_protobuf(from_dict(data, type(message)())) == by_protobuf(ParseDict(data, type(message)()))


@pytest.mark.parametrize("spare", [frozenset(), ANSWER_FIELDS | {"taskyard.v1.TaskSpec.labels"}])
def test_redacting_while_writing_hides_what_redacting_in_place_does(spare):
    write, hidden = RedactedJson(spare), 0
    for message in messages(seed=len(spare)):
        in_place = type(message).FromString(message.SerializeToString())
        guesser.message(in_place, spare)
        text = write(message)
        assert json.loads(text) == by_protobuf(in_place)
        hidden += REDACTED in text
    assert hidden > 300


def test_a_number_that_json_lacks_is_not_written_into_a_payload():
    with pytest.raises(ValueError, match="JSON cannot"):
        to_json(TaskSpec(payload={"ratio": math.nan}))
