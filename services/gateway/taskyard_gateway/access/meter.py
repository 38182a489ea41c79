"""One token's use of this gateway: its rate limit, and when the scheduler was last told of it."""

from taskyard.errors import Code, TaskyardError

_BURST_SECONDS = 2
_REPORT_SECONDS = 60


class Meter:
    __slots__ = ("_counted_at", "_credit", "_rate", "_report_at")

    def __init__(self, rate: float, now: float) -> None:
        self._rate = rate
        self._credit = rate * _BURST_SECONDS
        self._counted_at = self._report_at = now

    def spend(self, now: float) -> None:
        rate = self._rate
        self._credit = min(self._credit + (now - self._counted_at) * rate, rate * _BURST_SECONDS)
        self._counted_at = now
        if self._credit < 1:
            raise TaskyardError(
                Code.RESOURCE_EXHAUSTED,
                f"This token makes more than {rate:,g} calls a second: "
                "slow down, submit in batches, or raise the gateway's rate_limit",
                reason="RATE_LIMITED",
                retry_after=max(1 / rate, 0.1),
            )
        self._credit -= 1

    def take_report(self, now: float) -> bool:
        """True at the first use, and then at most once a minute."""
        if now < self._report_at:
            return False
        self._report_at = now + _REPORT_SECONDS
        return True
