"""How the entrants compare on a workload."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from bench.peers.entrants import Entrant
from bench.peers.workloads import Measurement, Workload


class Standing(NamedTuple):
    title: str
    runs: dict[Entrant, list[float]]
    is_latency: bool

    @property
    def medians(self) -> dict[Entrant, float]:
        return {entrant: median(values) for entrant, values in self.runs.items()}

    @property
    def unit(self) -> str:
        return "ms" if self.is_latency else "tasks/s"

    def ranking(self) -> list[Entrant]:
        """Each system at its best setting, the best system first."""
        best: dict[str, Entrant] = {}
        for entrant in sorted(self.medians, key=self.medians.get, reverse=not self.is_latency):
            best.setdefault(entrant.system, entrant)
        return list(best.values())

    def lead(self, entrant: Entrant, other: Entrant) -> float:
        """How many times as fast as the other it is."""
        return self._ratio(self.medians[entrant], self.medians[other])

    def leads(self, entrant: Entrant, other: Entrant) -> list[float]:
        """The same for each run."""
        return list(map(self._ratio, self.runs[entrant], self.runs[other]))

    def _ratio(self, own: float, others: float) -> float:
        return others / own if self.is_latency else own / others


def standings(workload: Workload, runs: dict[Entrant, list[Measurement]]) -> Iterator[Standing]:
    """One for each percentile if the workload measures latency, or else one for throughput."""
    if not runs:
        return
    for rank in next(iter(runs.values()))[0].latency_ms or [""]:
        values = {
            entrant: [each.latency_ms[rank] if rank else each.tasks_per_second for each in measured]
            for entrant, measured in runs.items()
        }
        yield Standing(f"{workload.title} {rank}".strip(), values, is_latency=bool(rank))
