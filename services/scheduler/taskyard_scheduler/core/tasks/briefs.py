"""The short forms of a spec that lists and searches read in place of the whole."""

from taskyard.redaction import start_of
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_scheduler.core.model.record import Row

BRIEF_CHARACTERS = 200
_SMALL_SPEC_BYTES = 2048


def shorten(spec: TaskSpec) -> None:
    spec.prompt = start_of(spec.prompt, BRIEF_CHARACTERS)
    spec.ClearField("output_schema")
    del spec.after[20:]
    if spec.payload.ByteSize() > _SMALL_SPEC_BYTES // 2:
        spec.ClearField("payload")


def searchable(text: str) -> str:
    # PostgreSQL's text cannot hold NUL.
    return text[:BRIEF_CHARACTERS].lower().replace("\0", " ")


def spec_row(seq: int, spec: TaskSpec, encoded: bytes) -> Row:
    """A row of SPEC_COLUMNS."""
    brief = None
    if len(encoded) > _SMALL_SPEC_BYTES:
        copy = TaskSpec.FromString(encoded)
        shorten(copy)
        brief = copy.SerializeToString()
    return seq, searchable(spec.prompt), brief, encoded
