"""Taskyard and pgqueuer in turn on the same workloads, each run on fresh data. Figures are medians."""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.figures import Figure
from bench.peers import on_pgqueuer, on_taskyard
from bench.peers.board import new_board
from bench.peers.workloads import WARM_UP_TASKS, WORKLOADS, Measurement, System, Workload, measure

PEER = "pgqueuer"
SYSTEMS = ["sqlite", "postgres", PEER]


class Entrant(NamedTuple):
    system: str
    title: str
    running: Callable[[Workload, Path, Path], AbstractAsyncContextManager[System]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="repeatable; by default all")
    parser.add_argument("--system", action="append", choices=SYSTEMS, help="repeatable; by default all")
    parser.add_argument("--runs", type=int, help="runs of each; by default 3, or 1 with --quick")
    parser.add_argument("--tasks", type=int, help="tasks in a run, in place of the workload's own number")


async def run(options: argparse.Namespace) -> AsyncIterator[Figure]:
    for name in options.workload or WORKLOADS:
        workload = WORKLOADS[name]
        chosen = [each for each in entrants(workload) if each.system in (options.system or SYSTEMS)]
        tasks = options.tasks or workload.tasks // (10 if options.quick else 1)
        runs = defaultdict(list)
        # Taking turns spreads any drift of the machine over all systems.
        for _ in range(options.runs or (1 if options.quick else 3)):
            for entrant in chosen:
                runs[entrant].append(await run_once(entrant, workload, tasks, options.folder))
        for figure in figures(workload, runs):
            yield figure


def entrants(workload: Workload) -> Iterator[Entrant]:
    if not workload.database_delay:
        yield Entrant("sqlite", "Taskyard on SQLite", partial(on_taskyard.running, postgres=False))
    yield Entrant("postgres", "Taskyard on PostgreSQL", partial(on_taskyard.running, postgres=True))
    for tuning in on_pgqueuer.tunings(workload):
        yield Entrant(PEER, f"{PEER} ({tuning})", partial(on_pgqueuer.running, tuning=tuning))


async def run_once(entrant: Entrant, workload: Workload, tasks: int, scratch: Path) -> Measurement:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder, "board")
        board = new_board(path, WARM_UP_TASKS + tasks)
        async with entrant.running(workload, Path(folder), path) as system:
            # The process ids are for whoever wants to attach a profiler.
            print(f"{workload.title} | {entrant.title} | {system.processes}", file=sys.stderr)
            return await measure(system, workload, board)


def figures(workload: Workload, runs: dict[Entrant, list[Measurement]]) -> Iterator[Figure]:
    ranks = next((list(measured[0].latency_ms) for measured in runs.values()), [])
    for rank in ranks or [""]:
        title, unit = f"{workload.title} {rank}".strip(), "ms" if rank else "tasks/s"
        medians = {}
        for entrant, measured in runs.items():
            values = [each.latency_ms[rank] if rank else each.tasks_per_second for each in measured]
            medians[entrant] = median(values)
            yield Figure(f"{title}: {entrant.title}", median(values), unit, note=cpu_note(measured))
        peers = [value for entrant, value in medians.items() if entrant.system == PEER]
        for entrant, value in medians.items():
            if peers and entrant.system != PEER:
                ratio = min(peers) / value if rank else value / max(peers)
                yield Figure(f"{title}: {entrant.title} against {PEER}", ratio, "x", at_least=workload.reach)


def cpu_note(measured: list[Measurement]) -> str:
    names = measured[0].cpu_micros_per_task
    shares = (f"{name} {median(each.cpu_micros_per_task[name] for each in measured):.0f}" for name in names)
    return f"CPU µs a task: {', '.join(shares)}"
