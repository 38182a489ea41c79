"""Reads a batch file into specs."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NamedTuple

from taskyard._support.limits import MAX_BATCH_TASKS, MAX_REQUEST_BYTES
from taskyard._support.protojson import FieldError, FieldPath, from_dict, suggestion
from taskyard.errors import TaskyardError, invalid, quoted
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.batch.csv_file import read_csv
from taskyard_cli.batch.document import Document, LineError
from taskyard_cli.batch.fields import canonical, convert, is_note
from taskyard_cli.batch.json_file import read_json
from taskyard_cli.batch.yaml_file import read_yaml
from taskyard_cli.parsing.inputs import read_text

_READERS = {
    **dict.fromkeys([".yaml", ".yml"], read_yaml),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    **dict.fromkeys([".csv", ".tsv"], read_csv),
}


class Batch(NamedTuple):
    specs: list[TaskSpec]
    place_of: Callable[[int], str]

    def locate(self, index: int, error: TaskyardError) -> TaskyardError:
        """The same error, led by the file and line of the spec that it is about."""
        return TaskyardError(error.code, f"{self.place_of(index)}: {error.message}")


def load_batch(file: str, flags: TaskSpec) -> Batch:
    """A task's own fields come first, then the file's defaults, then the flags."""
    name = "stdin" if file == "-" else file
    text = re.sub("\r\n?", "\n", read_text(file, MAX_REQUEST_BYTES))
    if not text.strip():
        raise invalid(f"{name} is empty: add a task, with an executor and a prompt")
    if text.lstrip().startswith("```"):
        raise invalid(f"{name} starts with a Markdown fence: remove the lines with ```")
    try:
        document = (_READERS.get(PurePath(file).suffix.lower()) or _reader_for(text))(text)
    except LineError as error:
        raise invalid(f"{name}, line {error.line}: {error.message}") from None
    try:
        defaults, tasks = _unwrap(document.data)
        if not tasks:
            raise invalid(f"{name} holds no tasks: add one, with an executor and a prompt")
        if len(tasks) > MAX_BATCH_TASKS:
            raise invalid(f"{name} holds {len(tasks):,} tasks: split it into files of {MAX_BATCH_TASKS:,}")
        base = _spec(defaults, ("defaults",), flags)
        specs, total = [], 0
        for path, task in tasks:
            specs.append(_spec(task, path, base))
            if (total := total + specs[-1].ByteSize()) > MAX_REQUEST_BYTES:
                raise FieldError(path, "The tasks up to here pass 32 MiB: split the file")
        known = {spec.name for spec in specs} | set(flags.after)
        for (path, _), spec in zip(tasks, specs, strict=True):
            _refuse_short_ids(spec, path, known)
    except FieldError as error:
        raise invalid(f"{name}, line {document.line_of(error.path)}: {error.message}") from None
    return Batch(specs, lambda index: f"{name}, line {document.line_of(tasks[index][0])}")


def _refuse_short_ids(spec: TaskSpec, path: FieldPath, known: set[str]) -> None:
    """A mistaken name such as `db`, or a row's number, would pass for the start of some old task's id."""
    for name in spec.after:
        if name not in known and re.fullmatch("[0-9a-f]{1,7}", name):
            advice = "name a task of this file, or give at least 8 characters of an id"
            raise FieldError(path, f"Unknown dependency {quoted(name)}: {advice}")


def _reader_for(text: str) -> Callable[[str], Document]:
    """For standard input, and files whose names say nothing."""
    start = text.lstrip()
    if start.startswith(("{", "[")):
        return read_json
    return read_yaml if re.match(r"#|-|%|[\w-]+:(\s|$)", start) else read_csv


def _unwrap(data: Any) -> tuple[Any, list[tuple[FieldPath, Any]]]:
    """The defaults and the tasks of a list, a single task, or a mapping with `tasks`."""
    if isinstance(data, list):
        return {}, [((index,), task) for index, task in enumerate(data) if task is not None]
    if not isinstance(data, dict) or not any(_is_section(key, value) for key, value in data.items()):
        return {}, [((), data)]
    for key in data:
        if key not in ("tasks", "defaults") and not is_note(key):
            is_field = canonical(key) in TaskSpec.DESCRIPTOR.fields_by_name
            advice = "move it under `defaults`" if is_field else suggestion(key, ["tasks", "defaults"])
            raise FieldError((key,), f"Unknown section {quoted(key)}: {advice}")
    if not isinstance(tasks := data.get("tasks") or [], list):
        raise FieldError(("tasks",), "tasks must be a list: start each task with '- '")
    return data.get("defaults") or {}, [(("tasks", *path), task) for path, task in _unwrap(tasks)[1]]


def _is_section(key: str, value: Any) -> bool:
    holds_tasks = isinstance(value, list) and any(isinstance(item, dict) for item in value)
    is_field = key in TaskSpec.DESCRIPTOR.fields_by_name or is_note(key)
    return key in ("tasks", "defaults") or (holds_tasks and not is_field)


def _spec(data: Any, path: FieldPath, base: TaskSpec) -> TaskSpec:
    if not isinstance(data, dict):
        raise FieldError(path, f"{quoted(str(data))} is not a task: give it fields, such as `prompt`")
    fields = convert(data, TaskSpec.DESCRIPTOR, path)
    try:
        own = from_dict(fields, TaskSpec())
    except FieldError as error:
        spelled = next((key for key in data if (canonical(key),) == error.path[:1]), "")
        raise FieldError((*path, spelled, *error.path[1:]), error.message) from None
    spec = TaskSpec()
    spec.CopyFrom(base)
    for name, value in fields.items():
        if value is not None and name != "labels":
            spec.ClearField(name)
    spec.MergeFrom(own)
    if own.approval_reason and fields.get("approval") is None:  # As with the flag.
        spec.approval = True
    return spec
