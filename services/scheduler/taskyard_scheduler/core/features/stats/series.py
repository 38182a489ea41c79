"""Figures that are summed by the minute, quarter of an hour, hour and day, for each project.

The latest period of each length is a live document, and the earlier ones are archived under keys that
can be computed. A period is added to the next longer one when it closes, so a commit writes one minute.
Every time zone is a whole number of quarters from UTC, so any local day can be put together from these.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from taskyard.v1.stats_service_pb2 import Period
from taskyard_common.internal.v1.stats_pb2 import StoredPayoffs
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import numbered
from taskyard_scheduler.core.shared.reads import Reading

MINUTE, QUARTER, HOUR = 60, 900, 3600
KEPT_FOR = {MINUTE: DAY, QUARTER: 31 * DAY, HOUR: 31 * DAY, DAY: 732 * DAY}
_NEXT_LONGER = dict(pairwise(KEPT_FOR))

P = TypeVar("P", bound=Period | StoredPayoffs)


@dataclass(frozen=True)
class Series(Generic[P]):
    kind: Kind[P]
    # Adds the second period to the first.
    add: Callable[[P, P], None]

    def to_change(self, state: State, project: str, time: float, length: int = MINUTE) -> P:
        """The period that holds this time, or the latest one if the clock has gone back."""
        log, start = f"{project}/{length}", int(time // length) * length
        period = state.documents(self.kind).get(log)
        if period is not None and period.start.seconds < start:
            closed = period.start.seconds
            state.archive(
                self.kind, numbered.key_of(log, closed // length), period, closed + KEPT_FOR[length]
            )
            if length in _NEXT_LONGER:
                self.add(self.to_change(state, project, closed, _NEXT_LONGER[length]), period)
            period = None
        if period is None:
            period = self.kind.type()
            period.start.seconds = start
        state.save(self.kind, log, period)
        return period

    def read(self, state: State, project: str, starts: Sequence[int]) -> Reading[list[list[P]]]:
        """The parts of the time from each start to the next. The last one's goes on until now."""
        spans = pairwise([*starts, (int(state.now // DAY) + 1) * DAY])
        blocks = dict(block for span in spans for block in _blocks(*span))
        parts: list[P] = []
        order = list(blocks)
        for length in KEPT_FOR:
            log = f"{project}/{length}"
            numbers = [start // length for start in order if blocks[start] == length and start <= state.now]
            parts += yield from numbered.read(state, self.kind, log, numbers)
            if (live := state.documents(self.kind).get(log)) is not None:
                place = bisect_right(order, live.start.seconds)
                # Where the blocks are shorter than this period, they have all that it has.
                if place and blocks[order[place - 1]] >= length:
                    parts.append(live)
        found: list[list[P]] = [[] for _ in starts]
        for part in parts:
            found[bisect_right(starts, part.start.seconds) - 1].append(part)
        return found

    def rewind(self, state: State, after: float) -> None:
        """Move the periods that start after this time to the present."""
        for log, period in state.documents(self.kind).items():
            if period.start.seconds > after:
                length = int(log.rpartition("/")[2])
                period.start.seconds = int(state.now // length) * length
                state.save(self.kind, log, period)


def _blocks(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The fewest periods that make up this time, each as its start and length."""
    while start < end:
        length = max(each for each in KEPT_FOR if start % each == 0 and start + each <= end)
        yield start, length
        start += length
