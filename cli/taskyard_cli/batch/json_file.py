"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator

from taskyard._support.protojson import FieldPath, loads
from taskyard.errors import TaskyardError
from taskyard_cli.batch.document import Document, LineError

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{},:]|[^\s"\[\]{},:]+')


def read_json(text: str) -> Document:
    """One JSON value, or one on each line, whatever the file is called."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > 1 and _is_whole(lines[0][1]):
        values = [_parse(line, number) for number, line in lines]
        return Document(values, lambda path: lines[int(path[0]) if path else 0][0])

    def line_of(path: FieldPath) -> int:
        offset = 0
        for found, start in _walk(text):
            if found == path[: len(found)]:
                offset = start
        return text.count("\n", 0, offset) + 1

    return Document(_parse(text, 1), line_of)


def _is_whole(line: str) -> bool:
    tokens = _TOKEN.findall(line)
    return tokens[:1] == ["{"] and tokens.count("{") == tokens.count("}")


def _parse(text: str, first_line: int) -> object:
    try:
        return loads(text)
    except TaskyardError as error:
        line = int(error.metadata.get("line", 1))
        if "key" in error.metadata:
            line = _line_of_repeat(text)
        message = re.sub(r" line \d+,", "", error.message, count=1)
        if "line" in error.metadata:
            message = message.replace("fix it there", _advice(text.split("\n")[line - 1]))
        raise LineError(first_line + line - 1, message) from None


def _advice(line: str) -> str:
    outside_strings = "".join(token for token in _TOKEN.findall(line) if not token.startswith('"'))
    if re.search("//|/\\*|#", outside_strings):
        return "remove the comment, or use YAML"
    return "look for a comma before a closing bracket, or a missing comma or double quote"


def _line_of_repeat(text: str) -> int:
    seen = set()
    for path, start in _walk(text):
        if path in seen:
            return text.count("\n", 0, start) + 1
        seen.add(path)
    return 1


def _walk(text: str) -> Iterator[tuple[FieldPath, int]]:
    """The path and offset of each key and list item. The parser keeps neither, so errors look them up."""
    path: list[str | int] = []
    previous = ""
    for token in _TOKEN.finditer(text):
        if previous in ("[", "{", ",") and token[0] not in ("]", "}"):
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else json.loads(token[0])
            yield tuple(path), token.start()
        previous = token[0]
        if previous in ("[", "{"):
            path.append(-1 if previous == "[" else "")
        elif previous in ("]", "}"):
            path.pop()
