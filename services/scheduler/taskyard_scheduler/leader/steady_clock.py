"""The leader's time: the system's, except that a jump counts only once it has lasted."""

import time
from collections.abc import Callable
from functools import partial

import structlog

log = structlog.get_logger()

JUMP_SECONDS = 30.0
DOUBT_SECONDS = 60.0

# Unlike time.monotonic, these go on while the machine sleeps: the first on Linux, the second on macOS.
_elapsed = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class SteadyClock:
    def __init__(
        self, wall: Callable[[], float] = time.time, elapsed: Callable[[], float] = _elapsed
    ) -> None:
        self._wall, self._elapsed = wall, elapsed
        self._offset = wall() - elapsed()
        # The offset that is in doubt, and when it was first seen.
        self._doubted: tuple[float, float] | None = None

    def __call__(self) -> float:
        wall, elapsed = self._wall(), self._elapsed()
        offset = wall - elapsed
        if abs(jump := offset - self._offset) > JUMP_SECONDS:
            if self._doubted is None or abs(offset - self._doubted[0]) > JUMP_SECONDS:
                self._doubted = offset, elapsed
                log.warning("the clock has jumped, and is ignored for a minute", seconds=round(jump))
            if elapsed - self._doubted[1] < DOUBT_SECONDS:
                return elapsed + self._offset
        self._offset, self._doubted = offset, None
        return wall
