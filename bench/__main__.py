"""Run benchmark suites, and print their figures beside their targets.

A suite is a module bench/suites/NAME.py with a docstring and a function `run(options)`, plain or
async, that yields bench.figures.Figure objects. `options.quick` asks for a run of a few
seconds, and `options.folder` is an empty scratch folder. A suite that takes flags of its own also
has `add_arguments(parser)`. The exit status is 1 if a suite breaks or a full run misses a target.
"""

import argparse
import asyncio
import inspect
import json
import os
import pkgutil
import platform
import signal
import sys
import tempfile
import traceback
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from types import ModuleType

import uvloop
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench import suites
from bench.figures import Figure


def parse() -> tuple[argparse.Namespace, dict[str, ModuleType]]:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m bench", description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(names)}; by default all")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that a suite works")
    parser.add_argument("--json", action="store_true", help="print JSON, and the table on stderr")
    # Suites add their own flags, so they have to be chosen before the flags are parsed.
    chosen = [name for name in sys.argv[1:] if name in names] or names
    modules = {name: import_module(f"bench.suites.{name}") for name in chosen}
    for name, module in modules.items():
        if hasattr(module, "add_arguments"):
            module.add_arguments(parser.add_argument_group(name))
    options = parser.parse_intermixed_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"there is no suite {min(unknown)}: choose from {', '.join(names)}")
    return options, modules


async def collect(module: ModuleType, options: argparse.Namespace, figures: list[Figure]) -> None:
    async for figure in module.run(options):
        figures.append(figure)


def table(name: str, figures: list[Figure]) -> Table:
    rows = Table("Measure", "Figure", "Target", "Met", "Note", title=name, title_justify="left", box=None)
    rows.columns[1].justify = "right"
    for figure in figures:
        met = {True: "yes", False: "NO", None: ""}[figure.met]
        rows.add_row(
            *map(Text, (figure.measure, figure.shown(figure.value), figure.target, met, figure.note))
        )
    return rows


def main() -> int:
    options, modules = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that suites stop their processes.
    console = Console(stderr=options.json, width=None if sys.stdout.isatty() else 220)
    records, broken = [], False
    runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)  # One for all suites, as gRPC requires.
    with tempfile.TemporaryDirectory(prefix="taskyard-bench-") as scratch, runner:
        for name, module in modules.items():
            options.folder = Path(scratch, name)
            options.folder.mkdir()
            figures: list[Figure] = []
            try:
                if inspect.isasyncgenfunction(module.run):
                    runner.run(collect(module, options, figures))
                else:
                    figures.extend(module.run(options))
            except Exception:
                traceback.print_exc()
                broken = True
            finally:
                console.print(table(name, figures), "")
            records += [{"suite": name, **asdict(figure), "met": figure.met} for figure in figures]
    if options.json:
        machine = {
            "cores": os.cpu_count(),
            "system": platform.platform(),
            "python": platform.python_version(),
        }
        print(json.dumps({"machine": machine, "quick": options.quick, "figures": records}, indent=2))
    return int(broken or (not options.quick and any(record["met"] is False for record in records)))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
