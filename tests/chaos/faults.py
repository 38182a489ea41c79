"""A plan of faults from a seed, and carrying it out. The seed fixes the plan but not how it interleaves."""

import asyncio
import random
import time
from collections import defaultdict
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import NamedTuple

from taskyard import TaskSpec
from tests.support.waiting import PATIENCE, until

PROCESS_FAULTS = ("kill", "freeze", "terminate")
LINK_FAULTS = ("cut", "stall", "stall up", "stall down")
DATABASE_FAULTS = ("restart", "crash")
OVERLAP = 2


class Fault(NamedTuple):
    kind: str
    # A process, a link such as node0>gateway1, or "database". "leader" is whichever scheduler leads.
    target: str
    seconds: float


def plan(cluster, seed, longest=9.0):
    """Faults without end. Each round visits every role and every hop once."""
    chance, groups = random.Random(seed), defaultdict(list)
    for name in (*cluster.services, *cluster.links):
        group = "".join(letter for letter in name if not letter.isdigit())
        groups[group].append(name)
        if "scheduler" in name:  # A fault of the standby seldom matters.
            groups[group] += [name.replace("scheduler0", "leader").replace("scheduler1", "leader")] * 2
    rounds = [
        *groups.values(),
        groups["scheduler"],
        groups["node"],
        *([["database"]] if cluster.postgres else []),
    ]
    while True:
        for targets in chance.sample(rounds, len(rounds)):
            target = chance.choice(targets)
            kinds = (
                LINK_FAULTS if ">" in target else DATABASE_FAULTS if target == "database" else PROCESS_FAULTS
            )
            # Within a lease, past a lease, or past keepalives and a takeover.
            span = chance.choices([(0.05, 1), (2, 4), (6.5, 9)], [5, 3, 2])[0]
            yield Fault(chance.choice(kinds), target, min(chance.uniform(*span), longest))


async def inflict(cluster, faults, progress, tell, overlap=OVERLAP):
    """`progress()` grows while the system works. A fault waits a little for that, or it would hit nothing."""
    waiting, busy = iter(enumerate(faults, 1)), defaultdict(asyncio.Lock)

    async def lane():
        for number, fault in waiting:
            before, deadline = progress(), time.monotonic() + 5
            while progress() < before + 50 and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            fault = fault._replace(target=fault.target.replace("leader", cluster.leader()))
            async with busy[fault.target]:
                tell(f"fault {number}: {fault.kind} {fault.target} for {fault.seconds:.1f} s")
                await asyncio.to_thread(_apply, cluster, fault, progress)

    await asyncio.gather(*(lane() for _ in range(overlap)))


def _apply(cluster, fault, progress):
    kind, target, seconds = fault
    if target == "database":
        cluster.postgres.stop(crash=kind == "crash")
        time.sleep(seconds)
        cluster.postgres.start()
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
        _hit_process(cluster.services[target], kind, seconds)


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
    assert service.process.poll() is None, f"{service.log.stem} exited by itself:\n{service.output()[-3000:]}"
    service.signal({"kill": SIGKILL, "freeze": SIGSTOP, "terminate": SIGTERM}[kind])
    if kind == "freeze":
        time.sleep(seconds)
        service.signal(SIGCONT)
        return
    service.process.wait(PATIENCE)
    time.sleep(seconds)
    service.start(wait=False)
    if service.ready == "listening":
        service.wait_ready()
