"""A short run on each store, and proof that the checker can fail."""

import sys
from copy import deepcopy

import pytest

from taskyard.v1.event_pb2 import EVENT_TYPE_COMPLETED, EVENT_TYPE_CREATED, EVENT_TYPE_PICKED_UP
from tests.chaos import memory
from tests.chaos.cluster import Cluster
from tests.chaos.faults import Fault, plan
from tests.chaos.history import ON_EMPTY_TASKS, History, Outcome, Seen, check
from tests.chaos.trial import trial
from tests.support.waiting import until
from tests.support.yard import Service


def broken(verdict):
    return {promise: breaches[:3] for promise, breaches in verdict.items() if breaches}


@pytest.mark.both_stores
async def test_a_short_run_keeps_every_promise(store_name, tmp_path):
    with Cluster(tmp_path, store_name, nodes=2) as cluster:
        faults = plan(cluster.start(), seed=5, longest=2.5)
        load, verdict = await trial(cluster, faults, seed=5, count=9, tasks=300, rate=100)
    assert not broken(verdict) and len(load.history.acknowledged) >= 300


async def test_the_checker_fails_when_fencing_is_taken_out(tmp_path):
    """The leader's commit is held up on its way until the standby has taken over and written its own."""
    with Cluster(tmp_path, "postgres", "tests.chaos.unfenced", nodes=1) as cluster:
        cluster.start()
        faults = [Fault("hold past takeover", "leader>database", 0)] * 2
        _, verdict = await trial(cluster, faults, seed=1, count=2, tasks=0, rate=100, overlap=1, patience=5)
    assert "gaps or repeats in a watch" in broken(verdict)


def test_a_service_that_outgrows_its_memory_is_ended_and_its_stack_shown(tmp_path):
    grow = "import time\ndef hoard(): kept = b'x' * 2**26; time.sleep(90)\nhoard()"
    service = Service([sys.executable, "-c", grow], memory.ENVIRONMENT, tmp_path / "log", tmp_path, "")
    complaints = []
    with memory.bounding_memory({"gateway0": service.start(wait=False)}, complaints.append, 2**25):
        until(lambda: complaints)
    assert complaints[0].startswith("gateway0 passed 32 MiB") and "in hoard" in complaints[0]


def test_the_checker_names_each_broken_promise():
    types = (EVENT_TYPE_CREATED, EVENT_TYPE_PICKED_UP, EVENT_TYPE_COMPLETED)
    events = [Seen(number, "id", type, 1) for number, type in enumerate(types, 1)]
    done = Outcome("t", "completed", 1, "t 1 x")
    sound = History(
        {"id": "t"}, {}, {"id": done}, {"id": done}, [events], events, {"id": ({1: [0, 1]}, 2)}, {"t 1 x"}
    )
    assert not broken(check(sound, ON_EMPTY_TASKS))
    spoilers = {
        "acknowledged tasks lost": lambda seen: seen.acknowledged.update(other="u"),
        "tasks stored twice": lambda seen: seen.final.update(other=done),
        "tasks with two accepted results": lambda seen: seen.awaited.update(id=done._replace(output="t 1 y")),
        "results from a superseded or unknown run": lambda seen: seen.executions.clear(),
        "tasks stuck": lambda seen: seen.final.update(other=Outcome("u", "unfinished", 0, "")),
        "tasks started before their dependency ended": lambda seen: seen.after.update(id="other"),
        "gaps or repeats in a watch": lambda seen: seen.watches.append(events[::2]),
        "gaps or repeats in a followed log": lambda seen: seen.logs.update(id=({1: [0]}, 2)),
    }
    for promise, spoil in spoilers.items():
        spoil(history := deepcopy(sound))
        assert list(broken(check(history, ON_EMPTY_TASKS))) == [promise]
