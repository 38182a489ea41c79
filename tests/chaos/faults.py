"""A plan of faults from a seed, and carrying it out. The seed fixes the plan but not how it interleaves."""

import asyncio
import os
import random
import struct
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import NamedTuple

from taskyard import TaskSpec
from tests.support.exhaustible import fill
from tests.support.waiting import PATIENCE, until

LINK_FAULTS = ("cut", "stall", "stall up", "stall down")
DATABASE_FAULTS = ("restart", "crash")
DISK_FAULTS = ("fill", "nearly fill")
CLOCK_FAULTS = {
    f"clock {amount} {way}": sign * seconds
    for amount, seconds in {"20 s": 20, "an hour": 3600, "a year": 365 * 86400}.items()
    for way, sign in {"ahead": 1, "behind": -1}.items()
}
# The leader believes a jump that has lasted a minute.
LASTING_SECONDS = 65
OVERLAP = 2


class Fault(NamedTuple):
    kind: str
    # A process, a link such as node0>gateway1, "database", node0:disk or node0:clock.
    # "leader" is whichever scheduler leads.
    target: str
    seconds: float


def plan(cluster, seed, longest=LASTING_SECONDS):
    """Faults without end. Each round visits every role and every hop once."""
    chance, groups = random.Random(seed), defaultdict(list)
    parts = [*(f"{name}:disk" for name in cluster.disks), *(f"{name}:clock" for name in cluster.clocks)]
    for name in (*cluster.services, *cluster.links, *parts):
        group = "".join(letter for letter in name if not letter.isdigit())
        groups[group].append(name)
        if "scheduler" in name:  # A fault of the standby seldom matters.
            groups[group] += [name.replace("scheduler0", "leader").replace("scheduler1", "leader")] * 2
    rounds = [
        *groups.values(),
        *([groups["node:disk"]] if cluster.disks else [groups["scheduler"]]),
        groups["node"],
        *([["database"]] if cluster.postgres else []),
    ]
    while True:
        for targets in chance.sample(rounds, len(rounds)):
            target = chance.choice(targets)
            # Within a lease, past a lease, or past keepalives and a takeover.
            span = chance.choices([(0.05, 1), (2, 4), (6.5, 9)], cluster.span_weights)[0]
            if target.endswith(":clock") and chance.random() < 0.03:
                span = (LASTING_SECONDS, LASTING_SECONDS)
            yield Fault(chance.choice(_kinds(cluster, target)), target, min(chance.uniform(*span), longest))


def _kinds(cluster, target):
    if target.endswith(":disk"):
        return DISK_FAULTS
    if target.endswith(":clock"):
        return list(CLOCK_FAULTS)
    if target == "database":
        return DATABASE_FAULTS
    return LINK_FAULTS if ">" in target else cluster.process_faults


async def inflict(cluster, faults, load, tell, overlap=OVERLAP):
    """A fault waits a little for the load to make progress, or it would hit nothing."""
    waiting, busy, progress = iter(enumerate(faults, 1)), defaultdict(asyncio.Lock), load.progress

    async def lane():
        for number, fault in waiting:
            before, deadline = progress(), time.monotonic() + 5
            while progress() < before + load.stride and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            if "leader" in fault.target:
                fault = fault._replace(target=fault.target.replace("leader", cluster.leader()))
            # PostgreSQL cannot start on a full disk.
            async with busy[fault.target.replace("database:disk", "database")]:
                tell(f"fault {number}: {fault.kind} {fault.target} for {fault.seconds:.1f} s")
                await asyncio.wrap_future(threads.submit(_apply, cluster, fault, progress))

    with ThreadPoolExecutor(overlap) as threads:
        await asyncio.gather(*(lane() for _ in range(overlap)))


def _apply(cluster, fault, progress):
    kind, target, seconds = fault
    if target == "database":
        cluster.postgres.stop(crash=kind == "crash")
        time.sleep(seconds)
        cluster.postgres.start()
    elif kind in DISK_FAULTS:
        _fill(cluster, target.removesuffix(":disk"), kind, seconds)
    elif kind in CLOCK_FAULTS:
        with cluster.clocks[target.removesuffix(":clock")].open("r+b", buffering=0) as clock:
            os.pwrite(clock.fileno(), struct.pack("q", CLOCK_FAULTS[kind]), 0)
            time.sleep(seconds)
            os.pwrite(clock.fileno(), struct.pack("q", 0), 0)
    elif kind == "hold past takeover":
        _hold_past_takeover(cluster, cluster.links[target], progress)
    elif link := cluster.links.get(target):
        if kind == "cut":
            link.cut()
        else:
            link.stall(up=kind != "stall down", down=kind != "stall up")
        time.sleep(seconds)
        link.heal()
    else:
        cluster.revive(target)
        _hit_process(cluster.services[target], kind, seconds)
        cluster.revive(target)


def _fill(cluster, owner, kind, seconds):
    """Whatever the owner frees is taken too. With a little left, a write fails halfway."""
    disk, end = cluster.disks[owner], time.monotonic() + seconds
    while time.monotonic() < end:
        with suppress(OSError):  # The owner took some of it first.
            fill(disk, leaving=0 if kind == "fill" else 40_000)
        time.sleep(0.1)
    (disk / "filler").unlink(missing_ok=True)
    if owner == "database" and cluster.postgres:
        cluster.postgres.revive()


def _hold_past_takeover(cluster, link, progress):
    def holds_a_submission():
        """A held beat, or a statement that is only being prepared, would do no harm by landing late."""
        link.heal()
        link.stall(down=False)
        until(lambda: link.held("up"), "a message to the database")
        return link.holds(TaskSpec(executor="job").SerializeToString())

    old = cluster.leader()
    until(holds_a_submission, "a commit of new tasks")
    until(lambda: cluster.leader() != old, "a takeover")
    before = progress()
    until(lambda: progress() > before + 200, "the new leader's events")
    link.heal()


def _hit_process(service, kind, seconds):
    service.signal({"kill": SIGKILL, "freeze": SIGSTOP, "terminate": SIGTERM}[kind])
    if kind == "freeze":
        time.sleep(seconds)
        service.signal(SIGCONT)
        return
    service.process.wait(PATIENCE)
    time.sleep(seconds)
    service.start(wait=False)
    if service.ready == "listening":
        with suppress(AssertionError):  # Its exit is noted by the caller.
            service.wait_ready()
