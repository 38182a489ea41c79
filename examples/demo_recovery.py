"""Kill the gateway, the scheduler and a node in turn while tasks run, and see every task complete."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from demo import TASKYARD, free_port_flags

from taskyard import Client, TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED

TASKS = 18
SLOTS = 3
NODE_CONFIG = f"""
slots = {SLOTS}
[executors.slow]
kind = "python"
function = "demo_recovery:take_a_while"
"""


def take_a_while(spec: TaskSpec) -> str:
    time.sleep(5)
    return f"{spec.prompt} is done"


class Processes:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str) -> None:
        role = name.split()[0]
        flags = [f"--config={self.scratch / 'node.toml'}", f"--state-dir={self.scratch / name}"]
        with (self.scratch / f"{name}.log").open("a") as log:
            argv = [*TASKYARD, role, *(flags if role == "node" else [])]
            self.running[name] = subprocess.Popen(argv, stderr=log, start_new_session=True)

    def kill(self, name: str) -> None:
        process = self.running.pop(name)
        process.kill()
        process.wait()

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                sys.exit((self.scratch / f"{name}.log").read_text())


def show(processes: Processes, client: Client) -> bool:
    began = time.monotonic()

    def tell(text: str) -> None:
        print(f"{time.monotonic() - began:4.0f} s  {text}", flush=True)

    def wait_until(enough: Callable[[int, int], bool]) -> int:
        while True:
            processes.check()
            counts = client.status().tasks
            finished = counts.completed + counts.failed
            if enough(finished, counts.processing):
                tell(
                    f"    {counts.completed} completed, {counts.processing} running, {counts.pending} waiting"
                )
                return finished
            time.sleep(0.1)

    ids = [
        task.id
        for task in client.submit_many(TaskSpec(executor="slow", prompt=f"Job {n}") for n in range(TASKS))
    ]
    tell(f"Submitted {TASKS} tasks of 5 s each to two nodes")
    finished = wait_until(lambda _, running: running == 2 * SLOTS)
    for name in ("gateway", "scheduler"):
        processes.kill(name)
        tell(f"kill -9 the {name}, and start it again. The nodes keep working")
        processes.start(name)
        finished = wait_until(lambda now, running, then=finished: now >= then + 2 * SLOTS and running > SLOTS)
    processes.kill("node 1")
    tell("kill -9 a node, for good. Its tasks move to the other when its 12 s lease runs out")
    wait_until(lambda now, _: now == TASKS)

    tasks = [client.get(id) for id in ids]
    completed = sum(task.status == TASK_STATUS_COMPLETED for task in tasks)
    moved = sum(task.runs > 1 for task in tasks)
    print(f"\n{completed} of {TASKS} tasks completed, each with one result. {moved} had to run again.")
    return completed == TASKS


def demo(scratch: Path) -> bool:
    for name in [name for name in os.environ if name.startswith("TASKYARD_")]:
        del os.environ[name]
    os.environ |= {"TASKYARD_HOME": str(scratch / "home"), "PYTHONPATH": str(Path(__file__).resolve().parent)}
    (scratch / "node.toml").write_text(NODE_CONFIG)
    subprocess.run([*TASKYARD, "init", *free_port_flags()], check=True, capture_output=True)
    print("Starting a scheduler, a gateway and two nodes in a scratch folder\n", flush=True)
    processes = Processes(scratch)
    try:
        for name in ("scheduler", "gateway", "node 1", "node 2"):
            processes.start(name)
        while "registered" not in (scratch / "node 1.log").read_text():
            processes.check()
            time.sleep(0.1)
        with Client() as client:
            return show(processes, client)
    finally:
        for name in list(processes.running):
            processes.kill(name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="taskyard-demo-") as folder:
        sys.exit(0 if demo(Path(folder)) else 1)
