"""Run Taskyard under load and faults, and check what its clients and executors saw."""

import argparse
import asyncio
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.cluster import Cluster
from tests.chaos.faults import plan
from tests.chaos.trial import trial

STORES = ("sqlite", "postgres")


def parse():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--store", choices=STORES, help="by default both")
    parser.add_argument("--faults", type=int, default=200, help="at least so many")
    parser.add_argument("--tasks", type=int, default=100_000, help="at least so many")
    parser.add_argument("--rate", type=int, default=900, help="tasks a second, while the system is up")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--unfenced", action="store_true", help="take fencing out, to see the checker fail")
    return parser.parse_args()


def tell(text):
    print(time.strftime("%H:%M:%S", time.gmtime()), text, file=sys.stderr, flush=True)


async def run(store, options):
    folder = Path(tempfile.mkdtemp(prefix="taskyard-chaos-"))
    tell(f"{store}, seed {options.seed}, logs in {folder}")
    module = "tests.chaos.unfenced" if options.unfenced else "taskyard_scheduler"
    with Cluster(folder, store, module) as cluster:
        faults = plan(cluster.start(), options.seed)
        history, verdict = await trial(
            cluster,
            faults,
            seed=options.seed,
            count=options.faults,
            tasks=options.tasks,
            rate=options.rate,
            tell=tell,
        )
    print(
        f"\n{store}, seed {options.seed}: {len(history.faults)} faults, {len(history.acknowledged):,} tasks"
    )
    print(f"  faults: {_counted(history.faults)}")
    print(f"  tasks: {_counted(outcome.state for outcome in history.final.values())}")
    print(f"  {len(history.executions):,} executions, {len(history.events):,} events")
    for promise, breaches in verdict.items():
        print(f"  {len(breaches):>6,} {promise}", *breaches[:5], sep="\n           ", flush=True)
    enough = len(history.faults) >= options.faults and len(history.acknowledged) >= options.tasks
    if passed := enough and not any(verdict.values()):
        shutil.rmtree(folder)
    return passed


def _counted(names):
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())


async def main(options):
    stores = [options.store] if options.store else STORES
    return 0 if all([await run(store, options) for store in stores]) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the processes are stopped.
    sys.exit(asyncio.run(main(parse())))
