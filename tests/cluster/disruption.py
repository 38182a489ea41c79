"""Disrupts an installation under load, and counts what that cost."""

import json
import subprocess
import time

from tests.cluster.installation import PYTHON
from tests.cluster.kubectl import PATIENCE

_STEADY_SECONDS = 10
_COLUMNS = ("tasks", "lost", "reruns", "errors", "wait")


def under_load(yard):
    """No disruption loses a task, and none of a gateway or a scheduler runs one again."""
    kubectl = yard.kubectl

    def delete_leader():
        kubectl("delete", "pod", yard.leader())
        kubectl.settle("scheduler")

    def kill_leader():
        leader = yard.leader()
        yard.signal(leader, "KILL")
        kubectl.await_restart(leader)

    def restart(name):
        kubectl("rollout", "restart", f"deployment/{name}")
        kubectl.settle(name)

    # It runs through all that happens to the gateways and the schedulers.
    long_task = yard.submit("until [ -e /tmp/enough ]; do sleep 1; done")

    def restart_nodes():
        yard.shell("deployment/node", ": > /tmp/enough", "runner")
        restart("node")

    phases = {
        "steady": lambda: None,
        "delete the leader's pod": delete_leader,
        "kill -9 the leader": kill_leader,
        "restart the schedulers": lambda: restart("scheduler"),
        "restart the gateways": lambda: restart("gateway"),
        "restart the node": restart_nodes,
        "scale nodes 1 to 3": lambda: yard.scale(3),
        "scale nodes 3 to 1": lambda: yard.scale(1),
    }
    report = _measure(kubectl, phases)
    print(f"{'':26}", *(f"{name:>7}" for name in _COLUMNS), "(the longest for an echo task, in seconds)")
    for phase, figures in report["phases"].items():
        print(f"{phase:26}", *(f"{figures.get(name, 0):>7}" for name in _COLUMNS))

    yard.result(long_task)
    assert report["duplicates"] == 0
    for phase in phases:
        figures = report["phases"][phase]
        assert figures["tasks"] and not any(map(figures.get, ("lost", "errors"))), phase
        # A stopping node may hand back a task that was on its way to it, and that counts as a run.
        assert not figures.get("reruns") or phase in ("restart the node", "scale nodes 3 to 1"), phase


def _measure(kubectl, phases):
    command = [*kubectl.command, "exec", "-i", "outside", "--", PYTHON, "/code/load.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:
        for number, (phase, disrupt) in enumerate(phases.items()):
            print(phase, file=load.stdin, flush=True)
            if number == 0:
                assert load.stdout.readline() == "started\n"
            disrupt()
            time.sleep(_STEADY_SECONDS)  # Not a wait for anything: the load's time on the new pods.
        return json.loads(load.communicate(timeout=PATIENCE)[0])
