"""What a suite reports, and the sums that suites share."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {self.shown(bound)}" for sign, bound in bounds if bound is not None)

    @property
    def met(self) -> bool | None:
        """None if there is no target."""
        if not self.target:
            return None
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def shown(self, number: float) -> str:
        digits = f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
        return f"{digits} {self.unit}".strip()


def percentile(samples: list[float], percent: float) -> float:
    """By nearest rank."""
    return sorted(samples)[max(0, math.ceil(len(samples) * percent / 100) - 1)]


def memory_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def cpu_time(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def cpu_seconds(pid: int, children: bool = True) -> float:
    """The CPU time so far of a process and, unless told otherwise, of all under it, living or reaped."""
    process = psutil.Process(pid)
    if not children:
        return sum(process.cpu_times()[:2])
    total = 0.0
    for each in [process, *process.children(recursive=True)]:
        try:
            total += sum(each.cpu_times()[:4])
        except psutil.NoSuchProcess:
            continue
    return total
