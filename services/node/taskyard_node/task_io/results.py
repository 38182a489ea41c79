"""Keeping results within their stated limits."""

import asyncio
import tempfile
from pathlib import Path
from typing import IO, Any

from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value

from taskyard._screening.secret_shapes import LONGEST
from taskyard._support.limits import (
    KIB,
    MAX_ARTIFACT_BYTES,
    MAX_INLINE_OUTPUT_BYTES,
    MAX_JSON_DEPTH,
    MAX_NOTE_BYTES,
    MAX_RESULT_BYTES,
    MIB,
)
from taskyard._support.protojson import FieldError, check_free_form
from taskyard.redaction import ANSWER_FIELDS, Redactor
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_FILE
from taskyard.v1.node_service_pb2 import AttemptResult
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_OUTPUT, FAILURE_CODE_LIMIT_EXCEEDED, Result
from taskyard_node.contract import Artifacts, AttemptFailed
from taskyard_node.task_io.secrets import Secrets

MAX_DATA_BYTES = 512 * KIB
OUTPUT_ARTIFACT = "full-output.txt"
_SUMMARY_LENGTH = 120
# The scheduler adds to the evidence.
_MAX_SENT_BYTES = MAX_RESULT_BYTES - KIB
_SCREENED = ("taskyard.v1.Result.output", "taskyard.v1.Result.data")


def cut(text: str, size: int) -> str:
    """The start of the text that fits in so many bytes."""
    return text[:size].encode()[:size].decode(errors="ignore")


def storable(text: str) -> str:
    """Protobuf refuses the lone surrogates that a Python string may hold."""
    return text.encode(errors="replace").decode()


def summarize(output: str) -> str:
    """The text must be redacted already, since this cuts it."""
    return output.lstrip()[:_SUMMARY_LENGTH].partition("\n")[0].rstrip()


def summary_of(output: str, redactor: Redactor) -> str:
    """One line for people. Enough is redacted to take in any secret that begins in it."""
    return summarize(redactor.text(output.lstrip()[: _SUMMARY_LENGTH + LONGEST]))


async def redacted(redactor: Redactor, text: str) -> str:
    """Long text goes piece by piece, so that heartbeats get a turn."""
    stream, pieces = redactor.stream(), []
    for start in range(0, len(text), 64 * KIB):
        pieces.append(stream.feed(text[start : start + 64 * KIB]))
        await asyncio.sleep(0)
    return "".join([*pieces, stream.flush()])


def over_limit(message: str) -> AttemptFailed:
    return AttemptFailed(FAILURE_CODE_LIMIT_EXCEEDED, message)


def set_data(result: Result, value: Any) -> None:
    if _is_deeper(value, MAX_JSON_DEPTH):
        raise over_limit(f"The answer is nested more than {MAX_JSON_DEPTH} levels deep: flatten it")
    try:
        check_free_form(value, ("answer",))
    except FieldError as error:
        message = f"The answer cannot be stored as it is. {error.message}"
        raise AttemptFailed(FAILURE_CODE_INVALID_OUTPUT, storable(message), result=result) from None
    ParseDict(value, result.data)
    if result.data.ByteSize() > MAX_DATA_BYTES:
        result.ClearField("data")
        raise over_limit(f"The answer is larger than {MAX_DATA_BYTES // KIB} KiB: leave it as an artifact")


def refuse_secret_data(result: Result, secrets: Secrets) -> None:
    """Data that holds a secret may neither leave the node nor be passed on altered."""
    clean = Value()
    clean.CopyFrom(result.data)
    secrets.exact.message(clean)
    if clean != result.data:
        result.ClearField("data")
        message = (
            "The answer holds the value of one of the node's secrets: leave it out, or name its variable"
        )
        raise AttemptFailed(FAILURE_CODE_INVALID_OUTPUT, message, result=result)


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(each, levels - 1) for each in inner)


def make_sendable(report: AttemptResult, secrets: Secrets) -> None:
    """Redact a report and fit it to the limits. Its output has been through Output already."""
    if report.HasField("result"):
        result, output = report.result, report.result.output
        try:
            if result.HasField("data"):
                refuse_secret_data(result, secrets)
        except AttemptFailed as refusal:
            if not report.HasField("failure"):
                report.failure.CopyFrom(refusal.failure)
        result.summary = summary_of(result.summary or output, secrets.redactor)
        secrets.exact.message(result, spare=_SCREENED)
        secrets.redactor.message(result, spare=ANSWER_FIELDS)
        lists = (result.files_changed, result.line.files_changed, result.receipt.changed_check_files)
        while result.ByteSize() > _MAX_SENT_BYTES and (longest := max(lists, key=len)):
            del longest[len(longest) // 2 :]
        if result.ByteSize() > _MAX_SENT_BYTES:
            report.ClearField("result")
            message = f"The result is larger than {MAX_RESULT_BYTES // MIB} MiB: use artifacts"
            report.failure.CopyFrom(over_limit(message).failure)
    if report.HasField("failure"):
        report.failure.message = cut(secrets.redactor.text(report.failure.message), MAX_NOTE_BYTES)


class Output:
    """Redacted output of any size. The start stays in memory, and what outgrows that goes to a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._start = bytearray()
        self._size = self._unflushed = 0
        self._file: IO[bytes] | None = None

    def __bool__(self) -> bool:
        return self._size > 0

    async def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        if not data:
            return
        self._size += len(data)
        if self._size > MAX_ARTIFACT_BYTES:
            self.close()
            raise over_limit(f"The output is larger than {MAX_ARTIFACT_BYTES // MIB} MiB: print less")
        if self._size > MAX_INLINE_OUTPUT_BYTES and self._file is None:
            self._file = tempfile.NamedTemporaryFile(dir=self._folder, buffering=2 * MIB)  # noqa: SIM115
            self._file.write(self._start)
        self._start += data[: MAX_INLINE_OUTPUT_BYTES - len(self._start)]
        if self._file:
            self._unflushed += self._file.write(data)
            if self._unflushed >= MIB:  # Handing each piece to a thread costs more than writing it.
                self._unflushed = 0
                await asyncio.to_thread(self._file.flush)

    async def store(self, result: Result, artifacts: Artifacts) -> None:
        result.output = self._start.decode(errors="ignore")
        if self._file:
            self._file.flush()
            path = Path(self._file.name)
            result.output_artifact_id = await artifacts.upload(path, OUTPUT_ARTIFACT, ARTIFACT_KIND_FILE)

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
