"""The tasks, texts and graphs that several suites use."""

import sysconfig
from pathlib import Path

from taskyard import AsyncClient, Task, TaskSpec

ECHO_NODE = 'slots = 100\n[executors.echo]\nkind = "echo"'
LINE = "2027-01-31 09:00:00 INFO build: compiled src/module_name.c in 12 ms (cache=miss)"
_BATCH = 500
# By shape, what the nth of so many tasks comes after.
_SHAPES = {
    "chain": lambda n, count: [n - 1] if n else [],
    "fan-in": lambda n, count: range(n) if n == count - 1 else [],
    "fan-out": lambda n, count: [0] if n else [],
    "layers": lambda n, count: range(max(0, n // 10 - 1) * 10, n // 10 * 10),
}


def graph(shape: str, count: int) -> list[dict]:
    """Each task's `name` and `after`."""
    return [{"name": str(n), "after": list(map(str, _SHAPES[shape](n, count)))} for n in range(count)]


def echo(**fields: object) -> TaskSpec:
    return TaskSpec(executor="echo", prompt="x" * 200, **fields)


async def fill(client: AsyncClient, count: int, spec: TaskSpec) -> Task:
    """Gives the last of them."""
    for _ in range(count // _BATCH):
        tasks = await client.submit_many([spec] * _BATCH)
    return tasks[-1]


def source_code(size: int) -> str:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(module.read_text(errors="replace") for module in modules)[:size]
