"""YAML, built from the parser's events.

A loader would turn `no` into false and `1.10` into 1.1, let a repeated key win, and forget the lines.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from taskyard._support.limits import MAX_JSON_DEPTH, MAX_REQUEST_BYTES
from taskyard._support.protojson import FieldPath
from taskyard.errors import quoted
from taskyard_cli.batch.document import Bare, Document, LineError

_DEEPEST = MAX_JSON_DEPTH + 5
# Each value counts this much besides its text, so that the size limit also bounds the number of values.
_VALUE_BYTES = 16
_NULLS = ("", "~", "null", "Null", "NULL")
_CUT_BY_COMMENT = re.compile(r"[ \t]+#\d")
# Prose also holds the likes of #general and #ff0000.
_PROSE_CUT_BY_COMMENT = re.compile(r"[ \t]+#[^\s#]")


class _Mapping(dict[str, Any]):
    lines: dict[str, int]


class _Sequence(list[Any]):
    lines: dict[int, int]


class _Built(NamedTuple):
    value: Any
    weight: int  # With its aliases written out.
    height: int


def read_yaml(text: str) -> Document:
    builder = _Builder(text)
    try:
        documents = builder.documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = _advice("\n".join(text.split("\n")[max(line - 2, 0) : line]))
        raise LineError(line, f"Not valid YAML ({error.problem}): {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise LineError(line, "YAML allows no control characters: remove this one") from None
    single = len(documents) == 1

    def line_of(path: FieldPath) -> int:
        line, within = 1, documents
        for step in (0, *path) if single else path:
            if step not in getattr(within, "lines", ()):
                break
            line, within = within.lines[step], within[step]  # type: ignore[index]
        return line

    return Document(documents[0] if single else documents, line_of)


def _advice(nearby: str) -> str:
    if re.search(r"^ *\t", nearby, re.MULTILINE):
        return "indent with spaces, not tabs"
    if "\N{NO-BREAK SPACE}" in nearby:
        return "replace the no-break spaces here, or on the line before, with plain ones"
    return "check the indentation, and put quotes around text that holds ': '"


class _Builder:
    def __init__(self, text: str) -> None:
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, _Built] = {}
        self._weight = 0

    def documents(self) -> _Sequence:
        documents = _Sequence()
        documents.lines = {}
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._build(event, 0).value) is not None:
                documents.lines[len(documents)] = _line(event)
                documents.append(value)
        return documents

    def _build(self, event: Any, depth: int, prose: bool = False) -> _Built:
        before = self._weight
        if isinstance(event, yaml.AliasEvent):
            if (built := self._anchors.get(event.anchor or "")) is None:
                advice = "define it earlier, or put quotes around text that starts with *"
                raise LineError(_line(event), f"The alias {quoted(event.anchor or '')} is unknown: {advice}")
            self._account(event, built.weight, depth + built.height)
            return built
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise LineError(_line(event), "YAML tags are not read: put quotes around text that starts with !")
        self._account(event, _VALUE_BYTES + len(getattr(event, "value", "")), depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value, height = self._scalar(event, prose), 0
        elif isinstance(event, yaml.SequenceStartEvent):
            value, height = self._sequence(depth + 1)
        else:
            value, height = self._mapping(depth + 1)
        built = _Built(value, self._weight - before, height)
        if event.anchor:
            self._anchors[event.anchor] = built
        return built

    def _account(self, event: Any, weight: int, depth: int) -> None:
        self._weight += weight
        if self._weight > MAX_REQUEST_BYTES:
            raise LineError(_line(event), "With its aliases written out the file passes 32 MiB: split it")
        if depth > _DEEPEST:
            raise LineError(_line(event), f"This is over {MAX_JSON_DEPTH} levels deep: flatten it")

    def _scalar(self, event: Any, prose: bool) -> str | None:
        if event.style or event.tag:
            return str(event.value)
        if (_PROSE_CUT_BY_COMMENT if prose else _CUT_BY_COMMENT).match(self._text, event.end_mark.index):
            raise LineError(
                event.end_mark.line + 1,
                f"The # after {quoted(event.value)} starts a comment: put quotes around the whole text",
            )
        return None if event.value in _NULLS else Bare(event.value)

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _sequence(self, depth: int) -> tuple[_Sequence, int]:
        items, height = _Sequence(), 0
        items.lines = {}
        for event in self._children():
            built = self._build(event, depth)
            items.lines[len(items)] = _line(event)
            items.append(built.value)
            height = max(height, built.height)
        return items, height + 1

    def _mapping(self, depth: int) -> tuple[_Mapping, int]:
        mapping, merged, height = _Mapping(), [], 0
        mapping.lines = {}
        for event in self._children():
            key = self._build(event, depth).value
            if not isinstance(key, str):
                raise LineError(_line(event), "A key must be text: put quotes around text that starts with {")
            if key in mapping:
                advice = "keep one, or start the next task with '- '"
                message = f"The key {quoted(key)} is also on line {mapping.lines[key]}: {advice}"
                raise LineError(_line(event), message)
            built = self._build(next(self._events), depth, prose=key.lower() == "prompt")
            height = max(height, built.height)
            if key == "<<":
                sources = built.value if isinstance(built.value, list) else [built.value]
                if not all(isinstance(each, _Mapping) for each in sources):
                    raise LineError(_line(event), "<< merges only mappings: give it an alias of one")
                merged += sources
            else:
                mapping[str(key)], mapping.lines[key] = built.value, _line(event)
        for source in merged:
            for key in source.keys() - mapping.keys():
                mapping[key], mapping.lines[key] = source[key], source.lines[key]
        return mapping, height + 1


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
