"""The values that must not leave the node."""

import os
from collections.abc import Iterable

from taskyard.redaction import SHORTEST_SECRET, Redactor


class Secrets:
    """Logins are refreshed while tasks run. An old value is kept, since it may still be valid."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = set(values)
        self.redactor = Redactor(self.values)

    def learn(self, values: Iterable[str]) -> None:
        if new := set(values) - self.values:
            self.values |= new
            self.redactor = Redactor(self.values)

    def found_in(self, data: bytes) -> bool:
        values = (value.strip() for value in self.values.copy())
        return any(os.fsencode(value) in data for value in values if len(value) >= SHORTEST_SECRET)
