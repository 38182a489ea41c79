"""What each format's reader gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from taskyard._support.protojson import FieldPath


class Document(NamedTuple):
    data: Any
    line_of: Callable[[FieldPath], int]


class Bare(str):
    """An unquoted YAML value, whose type is up to the field that it fills."""


class LineError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line
        self.message = message
