"""The values that must not leave the node."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from taskyard.redaction import SHORTEST_SECRET, Redactor, stored_forms

_SECRET_NAME = re.compile(r"(?i)key|token|secret|pass|pwd|pin|cred|auth")
_SECRET_FIELD = re.compile(r"token|key|secret|password|authorization|^access$|^refresh$", re.IGNORECASE)
# A word, a path, or a URL with no room for a credential.
_PLAIN_VALUE = re.compile(
    r"[A-Za-z_-]{1,12}|[\d.:,]+|(/[\w.-]{1,24})+/?|https?://[\w.:-]+(/[\w.-]{0,12}){0,2}"
)


def passed_secrets(names: Iterable[str]) -> Iterator[str]:
    """The values of these variables, but for one like NODE_ENV=production, which repositories are full of."""
    for name in names:
        value = os.environ.get(name, "")
        if _SECRET_NAME.search(name) or not _PLAIN_VALUE.fullmatch(value):
            yield value


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The values in a table, at any depth, that are named like secrets."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from secrets_in(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from secrets_in(each)
    elif isinstance(value, str) and len(value) >= SHORTEST_SECRET and _SECRET_FIELD.search(name):
        points_elsewhere = name == "env_key" or value.startswith(("{env:", "{file:", "/", "http"))
        if not points_elsewhere and not value.isdigit():
            yield value.removeprefix("Bearer ")


class Secrets:
    """Logins are refreshed while tasks run. An old value is kept, since it may still be valid."""

    def __init__(self, values: Iterable[str], whole: "Secrets | None" = None) -> None:
        """`whole` is the node's, if these are only one attempt's. It learns all that these do."""
        self._whole = whole
        self._take(set(values))

    def _take(self, values: set[str]) -> None:
        self.values = values
        # For what people are shown: logs, notes, progress and errors. It also guesses by name and shape.
        self.redactor = Redactor(values)
        # For what a program or an agent will consume: output, answers, prompts and handoff notes.
        self.exact = Redactor(values, guess=False)

    def learn(self, values: Iterable[str]) -> None:
        if new := set(values) - self.values:
            self._take(self.values | new)
            if self._whole is not None:
                self._whole.learn(new)

    def blank_out(self, path: Path) -> None:
        """Overwrite secrets with as many bytes as they had, so that offsets in the file stay valid."""
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            for value in stored_forms(self.values):
                end = 0
                while (start := content.find(value, end)) >= 0:
                    end = start + len(value)
                    content[start:end] = b"*" * len(value)
