"""What an attempt's time goes into."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from taskyard.v1.task_pb2 import Timing


class Stopwatch:
    """All the time before the first part that is measured is set-up."""

    def __init__(self, elapsed: Callable[[], float]) -> None:
        self._elapsed = elapsed
        self.timing: Timing | None = None

    @contextmanager
    def measuring(self, part: Literal["setup_ms", "agent_ms", "checks_ms"]) -> Iterator[None]:
        began = self._milliseconds()
        timing = self.timing = self.timing or Timing(setup_ms=began)
        try:
            yield
        finally:
            setattr(timing, part, getattr(timing, part) + max(self._milliseconds() - began, 0))

    def _milliseconds(self) -> int:
        return round(1000 * self._elapsed())
