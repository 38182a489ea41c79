"""How many assignments the node asks for beyond its slots, so that a slot does not wait for a round trip."""

from collections import defaultdict
from dataclasses import dataclass
from time import monotonic

from taskyard.v1.node_service_pb2 import Prefetch
from taskyard_common.offers import MAX_PREFETCH
from taskyard_node.connection.reports import Reports

# An executor is quick if this many of its attempts have just ended, and took less than this on average.
_FEWEST_ATTEMPTS = 16
_SLOW_SECONDS = 0.1


@dataclass(slots=True)
class _Ended:
    count: int = 0
    seconds: float = 0.0


class PrefetchWindow:
    """As many as the slots get through in a round trip, and no more than they have just got through."""

    def __init__(self, reports: Reports, slots: int) -> None:
        self._reports, self._slots = reports, slots
        self._ended: defaultdict[str, _Ended] = defaultdict(_Ended)
        self._earlier: dict[str, _Ended] = {}
        self._round_trip = 0.0
        self._timed_token, self._timed_from = "", 0.0
        self._announced = Prefetch()

    def record(self, executor: str, token: str, seconds: float) -> None:
        """Count an attempt whose result is about to be sent."""
        ended = self._ended[executor]
        ended.count += 1
        ended.seconds += seconds
        if not self._timed_token:
            self._timed_token, self._timed_from = token, monotonic()

    def acknowledged(self) -> None:
        if self._timed_token and self._timed_token not in self._reports.unacknowledged:
            self._round_trip += (monotonic() - self._timed_from - self._round_trip) / 4
            self._timed_token = ""
            self._resize()

    def age(self) -> None:
        """Forget the older half of what has ended, so the window closes soon after quick work does."""
        self._earlier, self._ended = self._ended, defaultdict(_Ended)
        self._resize()

    def reset(self) -> None:
        """For a new stream, on which the scheduler knows of no window."""
        self._ended.clear()
        self._earlier.clear()
        self._timed_token, self._announced = "", Prefetch()

    def _resize(self) -> None:
        quick, count, seconds = [], 0, 0.0
        for name in sorted(self._ended.keys() | self._earlier.keys()):
            now, before = self._ended.get(name, _Ended()), self._earlier.get(name, _Ended())
            ended, took = now.count + before.count, now.seconds + before.seconds
            if ended >= _FEWEST_ATTEMPTS and took < _SLOW_SECONDS * ended:
                quick.append(name)
                count, seconds = count + ended, seconds + took
        size = int(min(self._slots * self._round_trip * count / (seconds or 1), count, MAX_PREFETCH))
        # A power of two changes seldom, and each change may cost a message.
        wanted = Prefetch(count=1 << size.bit_length() - 1, executors=quick) if size else Prefetch()
        if wanted != self._announced:
            self._announced = wanted
            self._reports.batch().prefetch.CopyFrom(wanted)
