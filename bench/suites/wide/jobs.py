"""What the suite's node runs."""

import re

from taskyard.v1.task_pb2 import STAGE_PLAN, STAGE_REVIEW
from taskyard_node.context import current_task

CAPABILITIES = [f"can-{number}" for number in range(16)]
LINE = "2027-01-31 09:00:00 INFO build: compiled src/module_name.c in 12 ms (cache=miss)"
# By shape, what the nth of so many tasks comes after.
SHAPES = {
    "chain": lambda n, count: [n - 1] if n else [],
    "fan-in": lambda n, count: range(n) if n == count - 1 else [],
    "fan-out": lambda n, count: [0] if n else [],
    "layers": lambda n, count: range(max(0, n // 10 - 1) * 10, n // 10 * 10),
}
NODE = f"""
slots = 100
isolation = "host"
capabilities = {CAPABILITIES}
executors.echo.kind = "echo"
executors.shell = {{kind = "cmd", argv = ["sh"]}}
""" + "".join(
    f'executors.{name} = {{kind = "python", function = "{__name__}:{name}"}}\n'
    for name in ("depth", "talk", "fail_once", "agent")
)


async def depth(spec):
    """How many dependencies it was given, and the longest path to it."""
    results = [each.result.output.split() for each in current_task().dependencies]
    return f"{len(results)} {1 + max((int(path) for _, path in results), default=0)}"


async def talk(spec):
    task = current_task()
    for _ in range(int(spec.prompt)):
        task.log(LINE)


async def fail_once(spec):
    if current_task().run == 1:
        raise RuntimeError("the first run fails")


async def agent(spec):
    """Every role of a pipeline. The goal names the plan's shape and size."""
    if spec.step.stage == STAGE_REVIEW:
        return {"comments": "", "verdict": "approve"}
    if spec.step.stage != STAGE_PLAN:
        return str(len(current_task().dependencies))
    shape, count = re.search(r"A (\S+) of (\d+)", spec.prompt).groups()
    fixed = {"prompt": 10 * LINE, "executor": "agent", "needs": []}
    after = [list(map(str, SHAPES[shape](n, int(count)))) for n in range(int(count))]
    return {"subtasks": [{"name": str(n), "after": names, **fixed} for n, names in enumerate(after)]}
