"""Tasks and events as JSON Lines, which hold everything, or as CSV that is safe in a spreadsheet."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from typing import Any, Literal

from taskyard._support.protojson import dumps, to_json
from taskyard.v1.event_pb2 import Event
from taskyard.v1.task_pb2 import Task
from taskyard_common.pipelines import PIPELINE_EXECUTOR

Format = Literal["jsonl", "csv"]

MEDIA_TYPES: dict[Format, str] = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}

# A column is named for its path in the message's JSON. `own_usage` is added here.
_COLUMNS = {
    Task: """
        id project status spec.name spec.executor spec.prompt spec.payload spec.repo spec.ref spec.priority
        spec.labels spec.after spec.idempotency_key attempts runs executor node_id created_by created_at
        started_at finished_at result.summary result.output result.commit_sha result.files_changed
        failure.code failure.message usage.input_tokens usage.cached_input_tokens usage.output_tokens
        usage.cost_usd result.receipt.verdict
        own_usage.input_tokens own_usage.output_tokens own_usage.cost_usd
    """,
    Event: """
        sequence time task_id project type status run node_id actor message failure.code failure.message
        progress.step progress.percent next_retry_at
    """,
}
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def header(kind: type[Task] | type[Event], form: Format) -> str:
    """What stands before the first row. The byte-order mark makes Excel read UTF-8."""
    return "\ufeff" + ",".join(_COLUMNS[kind].split()) + "\r\n" if form == "csv" else ""


def rows(
    messages: Iterable[Task | Event], form: Format, write: Callable[[Task | Event], str] = to_json
) -> str:
    """The text for one batch of a stream. `write` gives a message's JSON."""
    if form == "jsonl":
        return "\n".join([*map(write, messages), ""])
    text = io.StringIO()
    # Quoting all text keeps a cell whole in a spreadsheet that splits on semicolons or tabs too.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for message in messages:
        data = json.loads(write(message))
        if isinstance(message, Task) and not _sums_others(message):
            data["own_usage"] = data.get("usage")
        writer.writerow(_cell(data, column) for column in _COLUMNS[type(message)].split())
    return text.getvalue()


def _sums_others(task: Task) -> bool:
    return task.spec.executor == PIPELINE_EXECUTOR or bool(task.candidates.task_ids)


def _cell(data: Any, column: str) -> str | float:
    for step in column.split("."):
        data = data.get(step, "") if data else ""
    if isinstance(data, int | float):
        return data
    if not isinstance(data, str):
        return dumps(data) if data else ""
    text: str = data.replace("\0", "\ufffd")
    # An apostrophe makes a spreadsheet take the cell as text, not as a formula.
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS)
    return "'" + text if is_formula else text
