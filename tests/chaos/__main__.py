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
from tests.chaos.load import Load
from tests.chaos.repository_cluster import RepositoryCluster
from tests.chaos.repository_load import RepositoryLoad
from tests.chaos.trial import trial

STORES = ("sqlite", "postgres")
# Each workload's cluster, its load, and its defaults.
WORKLOADS = {
    "empty": (Cluster, Load, {"tasks": 100_000, "rate": 900, "overlap": 2}),
    "repositories": (RepositoryCluster, RepositoryLoad, {"tasks": 50, "rate": 5, "overlap": 4}),
}


def parse():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--store", choices=STORES, help="by default both")
    parser.add_argument("--work", choices=WORKLOADS, help="by default both; repositories needs root")
    parser.add_argument("--faults", type=int, default=200, help="at least so many")
    parser.add_argument("--tasks", type=int, help="at least so many")
    parser.add_argument("--rate", type=int, help="empty tasks a second, or users of the repositories")
    parser.add_argument("--overlap", type=int, help="the most faults at a time")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--unfenced", action="store_true", help="take fencing out, to see the checker fail")
    return parser.parse_args()


def tell(text):
    print(time.strftime("%H:%M:%S", time.gmtime()), text, file=sys.stderr, flush=True)


async def run(work, store, options):
    make_cluster, make_load, defaults = WORKLOADS[work]
    sizes = defaults | {name: value for name in defaults if (value := getattr(options, name)) is not None}
    folder = Path(tempfile.mkdtemp(prefix="taskyard-chaos-"))
    title = f"{work} on {store}, seed {options.seed}"
    tell(f"{title}, logs in {folder}")
    module = "tests.chaos.unfenced" if options.unfenced else "taskyard_scheduler"
    with make_cluster(folder, store, module) as cluster:
        faults = plan(cluster.start(), options.seed)
        load, verdict = await trial(
            cluster,
            faults,
            seed=options.seed,
            count=options.faults,
            work=make_load,
            tell=tell,
            **sizes,
        )
    history = load.history
    print(f"\n{title}: {len(history.faults):,} faults, {len(history.final):,} tasks")
    print(f"  faults: {_counted(history.faults)}")
    print(f"  tasks: {_counted(outcome.state for outcome in history.final.values())}")
    print(f"  {_counted(load.tally)}, {len(history.events):,} events")
    failures = (each.failure.partition(":")[0] for each in history.events if each.failure)
    print(f"  failures in events: {_counted(failures)}")
    for promise, breaches in verdict.items():
        print(f"  {len(breaches):>6,} {promise}", *breaches[:10], sep="\n           ", flush=True)
    enough = len(history.faults) >= options.faults and len(history.acknowledged) >= sizes["tasks"]
    if passed := enough and not any(verdict.values()):
        shutil.rmtree(folder)
    return passed


def _counted(names):
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())


async def main(options):
    stores = [options.store] if options.store else STORES
    works = [options.work] if options.work else WORKLOADS
    return 0 if all([await run(work, store, options) for work in works for store in stores]) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the processes are stopped.
    sys.exit(asyncio.run(main(parse())))
