"""Taskyard and its peers in turn on the same workloads, each run on fresh data. Figures are medians."""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from statistics import median

from bench.figures import Figure
from bench.peers.board import new_board
from bench.peers.entrants import NAMES, PEERS, Entrant, entrants
from bench.peers.standings import Standing, standings
from bench.peers.workloads import WARM_UP_TASKS, WORKLOADS, Measurement, Workload, measure

CHARTED = ["A", "B", "C"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="repeatable; by default all")
    parser.add_argument("--system", action="append", choices=NAMES, help="repeatable; by default all")
    parser.add_argument("--runs", type=int, help="runs of each; by default 3, or 1 with --quick")
    parser.add_argument("--tasks", type=int, help="tasks in a run, in place of the workload's own number")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw workloads A, B and C as an SVG")


async def run(options: argparse.Namespace) -> AsyncIterator[Figure]:
    workloads, systems = options.workload or WORKLOADS, options.system or NAMES
    if options.chart:
        from bench.peers import chart  # Needs matplotlib, and should say so before the long part.

        if not set(workloads) & set(CHARTED):
            sys.exit(f"--chart needs one of the workloads {', '.join(CHARTED)}")
    for peer in PEERS:
        if peer.package in systems and peer.remedy:
            yield Figure(f"{peer.name}: skipped", 0, "runs", note=peer.remedy)
    charted = []
    for name in workloads:
        workload = WORKLOADS[name]
        chosen = [each for each in entrants(workload) if each.system in systems]
        runs = defaultdict(list)
        # Taking turns spreads any drift of the machine over all systems.
        for _ in range(options.runs or (1 if options.quick else 3)):
            for entrant in chosen:
                tasks = options.tasks or entrant.tasks // (10 if options.quick else 1)
                runs[entrant].append(await run_once(entrant, workload, tasks, options.folder))
        for standing in standings(workload, runs):
            if name in CHARTED:
                charted.append(standing)
            for figure in figures(standing, workload, runs):
                yield figure
    if options.chart and charted:
        chart.draw(charted, options.chart)


async def run_once(entrant: Entrant, workload: Workload, tasks: int, scratch: Path) -> Measurement:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder, "board")
        board = new_board(path, WARM_UP_TASKS + tasks)
        async with entrant.running(workload, Path(folder), path) as system:
            # The process ids are for whoever wants to attach a profiler.
            print(f"{workload.title} | {entrant.title} | {system.processes}", file=sys.stderr)
            return await measure(system, workload, board)


def figures(
    standing: Standing, workload: Workload, runs: dict[Entrant, list[Measurement]]
) -> Iterator[Figure]:
    for entrant, value in standing.medians.items():
        yield Figure(f"{standing.title}: {entrant.title}", value, standing.unit, note=cpu_note(runs[entrant]))
    best = next((each for each in standing.ranking() if each.is_peer), None)
    for entrant in standing.medians:
        if best and not entrant.is_peer:
            title = f"{standing.title}: {entrant.title} against {best.name}"
            leads = ", ".join(f"{lead:.2f}" for lead in standing.leads(entrant, best))
            note = f"{best.tuning}; by run: {leads}"
            yield Figure(title, standing.lead(entrant, best), "x", at_least=workload.reach, note=note)


def cpu_note(measured: list[Measurement]) -> str:
    names = measured[0].cpu_micros_per_task
    shares = (f"{name} {median(each.cpu_micros_per_task[name] for each in measured):.0f}" for name in names)
    return f"CPU µs a task: {', '.join(shares)}"
