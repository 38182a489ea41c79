"""CSV as spreadsheets save it: any common separator, with title rows, empty rows and empty columns."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any

from taskyard._support.limits import MAX_REQUEST_BYTES
from taskyard._support.protojson import FieldError, field_named
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.batch.document import Document, LineError
from taskyard_cli.batch.fields import canonical, is_note

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 20
_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)

Row = tuple[int, list[str]]


def read_csv(text: str) -> Document:
    csv.field_size_limit(MAX_REQUEST_BYTES)
    separator, header_line = _find_header(text)
    rows = (row for row in _rows(text, separator) if row[0] >= header_line)
    header = next(rows)[1]
    columns = _columns(header, header_line)
    lines, tasks = [], []
    for line, cells in rows:
        if cells != header:
            lines.append(line)
            tasks.append(_task(columns, cells, line, separator))
    return Document(tasks, lambda path: lines[int(path[0])] if path else header_line)


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error:
        advice = "put quotes around the whole cell, and double those inside it"
        raise LineError(line, f"The quotes in this row do not pair up: {advice}") from None


def _find_header(text: str) -> tuple[str, int]:
    """The separator and line that give the most field names; failing that, the most columns."""
    best, best_score = (",", 1), (-1, 0)
    for separator in _SEPARATORS:
        with suppress(LineError):
            for line, cells in islice(_rows(text, separator), _MOST_TITLE_ROWS + 1):
                known = sum(_path(cell)[0] in TaskSpec.DESCRIPTOR.fields_by_name for cell in cells)
                if (score := (known, 0 if known else sum(map(bool, cells)))) > best_score:
                    best, best_score = (separator, line), score
    if best_score[0] < 0:
        raise LineError(1, "There is no header row: name the columns, such as executor,prompt")
    return best


def _path(heading: str) -> tuple[str, ...]:
    """`labels.team` is the key team of the field labels."""
    field, dot, key = heading.partition(".")
    return (canonical(field), key) if dot else (canonical(field),)


def _columns(header: list[str], line: int) -> list[tuple[str, ...] | None]:
    columns: list[tuple[str, ...] | None] = []
    seen: set[tuple[str, ...]] = set()
    for heading in header:
        columns.append(path := _path(heading) if heading else None)
        if path is None or is_note(path[0]):
            continue
        try:
            field_named(TaskSpec.DESCRIPTOR, path[0])
        except FieldError as error:
            raise LineError(line, f"{error.message} (a column headed x-{heading[:40]} is skipped)") from None
        if path in seen or path[:1] in seen or (len(path) == 1 and any(old[:1] == path for old in seen)):
            raise LineError(line, f"The column {quoted(heading)} repeats an earlier one: keep one")
        seen.add(path)
    return columns


def _task(
    columns: list[tuple[str, ...] | None], cells: list[str], line: int, separator: str
) -> dict[str, Any]:
    filled = list(filter(None, cells))
    # A total, a footnote or a comment would otherwise run as a prompt.
    if len(filled) == 1 and len(cells) < len([path for path in columns if path]):
        raise LineError(line, "This row has fewer cells than the header: fill it in, or remove it")
    if _TOTAL.fullmatch(filled[0]) and not re.search("[a-z]", "".join(filled[1:])):
        raise LineError(line, "This row is a total, not a task: remove it")
    task: dict[str, Any] = {}
    for path, cell in zip_longest(columns, cells):
        if not cell:
            continue
        if path is None:
            advice = f"name the column, or put quotes around text that holds {separator!r}"
            raise LineError(line, f"{quoted(cell)} is in a column with no heading: {advice}")
        (task.setdefault(path[0], {}) if len(path) > 1 else task)[path[-1]] = cell
    return task
