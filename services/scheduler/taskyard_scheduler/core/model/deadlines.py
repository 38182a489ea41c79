"""The one heap of everything that happens at a time."""

import heapq
import math
from collections.abc import Iterator
from typing import Any


class Deadlines:
    """Holds the earliest time asked for each subject. Its handler checks whether the time still
    matters and asks again if it has moved, so a renewed lease costs no heap work."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str, Any]] = []
        self._earliest: dict[tuple[str, Any], float] = {}

    def set(self, kind: str, key: Any, time: float) -> None:
        if time < self._earliest.get((kind, key), math.inf):
            self._earliest[kind, key] = time
            heapq.heappush(self._heap, (time, kind, key))

    def discard(self, kind: str, key: Any) -> None:
        """For a subject that is gone, whose time may be centuries away."""
        if self._earliest.pop((kind, key), None) and len(self._heap) > 2 * len(self._earliest) + 1000:
            self._rebuild()

    def bring_forward(self, seconds: float) -> None:
        self._earliest = {subject: time - seconds for subject, time in self._earliest.items()}
        self._rebuild()

    def _rebuild(self) -> None:
        self._heap = sorted((time, *subject) for subject, time in self._earliest.items())

    @property
    def next_time(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def due(self, now: float) -> Iterator[tuple[str, Any]]:
        while self._heap and self._heap[0][0] <= now:
            time, kind, key = heapq.heappop(self._heap)
            if self._earliest.get((kind, key)) == time:
                del self._earliest[kind, key]
                yield kind, key
