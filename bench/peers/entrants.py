"""Which systems run a workload, and at which settings.

A peer's adapter is the module on_PACKAGE. Its `tunings(workload)` lists the settings to try, of which
the best counts, and its `running` takes one of them as keyword arguments.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from bench.peers import on_taskyard
from bench.peers.workloads import WORKLOADS, System, Workload
from tests.support.programs import find

STORES = {"sqlite": "Taskyard on SQLite", "postgres": "Taskyard on PostgreSQL"}


class Peer(NamedTuple):
    name: str
    workloads: tuple[str, ...] = ("A", "B", "C")
    # Keeps a slow peer's run near five seconds.
    most_tasks: int | None = None
    # Named as its Debian package is.
    program: str | None = None

    @property
    def package(self) -> str:
        return self.name.lower()

    @property
    def remedy(self) -> str | None:
        """What to do before it can run, if anything."""
        if not find_spec(self.package):
            return f"{self.package} is not installed: run make bench"
        if self.program and not find(self.program):
            return f"{self.program} is not installed: run apt-get install {self.program}"
        return None

    def runs(self, workload: Workload) -> bool:
        return any(WORKLOADS[name] == workload for name in self.workloads)


PEERS = [
    Peer("pgqueuer", workloads=tuple(WORKLOADS)),
    Peer("Huey", most_tasks=6000),
    Peer("DBOS", most_tasks=4000),
    Peer("Procrastinate", most_tasks=3500),
    Peer("Celery", most_tasks=3000, program="redis-server"),
]
NAMES = STORES | {peer.package: peer.name for peer in PEERS}


class Entrant(NamedTuple):
    system: str
    running: Callable[[Workload, Path, Path], AbstractAsyncContextManager[System]]
    tasks: int
    tuning: str = ""

    @property
    def name(self) -> str:
        return NAMES[self.system]

    @property
    def title(self) -> str:
        return f"{self.name} ({self.tuning})" if self.tuning else self.name

    @property
    def is_peer(self) -> bool:
        return self.system not in STORES


def entrants(workload: Workload) -> Iterator[Entrant]:
    """Leaves out the peers that are not installed."""
    if not workload.database_delay:
        yield Entrant("sqlite", partial(on_taskyard.running, postgres=False), workload.tasks)
    yield Entrant("postgres", partial(on_taskyard.running, postgres=True), workload.tasks)
    for peer in PEERS:
        if peer.runs(workload) and not peer.remedy:
            adapter = import_module(f"bench.peers.on_{peer.package}")
            tasks = min(workload.tasks, peer.most_tasks or workload.tasks)
            for tuning in adapter.tunings(workload):
                words = ", ".join(f"{name} {value or 'uncapped'}" for name, value in tuning.items())
                yield Entrant(peer.package, partial(adapter.running, **tuning), tasks, words)
