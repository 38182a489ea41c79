"""What one project's heaviest calls and backlogs cost the scheduler, and so every other project."""

import itertools
from contextlib import suppress

from bench.figures import Figure, cpu_seconds, memory_mb
from bench.inputs import ECHO_NODE, echo
from taskyard import TaskSpec
from taskyard.errors import TaskyardError
from taskyard.v1.project_service_pb2 import CreateProjectRequest
from taskyard.v1.task_service_pb2 import SubmitTasksRequest
from tests.support.yard import Yard

BATCH = 5000
NODE = f"""
isolation = "host"
free_form_checks = true
{ECHO_NODE}
[executors.sleep]
kind = "cmd"
argv = ["sleep", "600"]
"""


def spent(yard):
    return cpu_seconds(yard.scheduler.pid, children=False)


async def submit(client, specs):
    await client.call(SubmitTasksRequest(project="heavy", specs=specs))


def dependencies(side):
    async def scenario(yard, client, scale):
        names = [str(number) for number in range(side // scale)]
        specs = [echo(name=name, needs=["absent"]) for name in names] + [echo(after=names) for _ in names]
        before, outcome = spent(yard), "refused"
        with suppress(TaskyardError):
            await submit(client, specs)
            outcome = "accepted"
        note = f"{outcome}; the scheduler has {memory_mb(yard.scheduler.pid):,.0f} MB"
        measure = f"Scheduler CPU for {len(names):,} tasks, each after the same {len(names):,}"
        yield Figure(measure, spent(yard) - before, "s", at_most=1, note=note)

    return scenario


async def cost_of_a_task(yard, client, count):
    """In ms of the scheduler's CPU, one task at a time."""
    before = spent(yard)
    for _ in range(count):
        await client.wait((await client.submit(echo())).id)
        await client.status()
    return 1000 * (spent(yard) - before) / count


def waiting(what, fields):
    async def scenario(yard, client, scale):
        alone, size, numbers = (
            await cost_of_a_task(yard, client, 100 // scale),
            40_000 // scale,
            itertools.count(),
        )
        # It takes the project's one turn, so that the rest wait beside free slots.
        await submit(client, [TaskSpec(executor="sleep", prompt="x")])
        for _ in range(0, size, BATCH):
            await submit(client, [echo(**fields(next(numbers))) for _ in range(min(size, BATCH))])
        beside = await cost_of_a_task(yard, client, 100 // scale)
        note = f"{beside:.1f} against {alone:.1f} ms of CPU; {memory_mb(yard.scheduler.pid):,.0f} MB"
        measure = f"Another project's task beside {size:,}, each with its own {what}"
        yield Figure(measure, beside / alone, "times", at_most=2, note=note)

    return scenario


SCENARIOS = (
    waiting("check", lambda number: {"verify": [f"test {number}"]}),
    waiting("node", lambda number: {"node": f"absent-{number}"}),
    dependencies(316),
    dependencies(1000),
    dependencies(2000),
)


async def run(options):
    for number, scenario in enumerate(SCENARIOS[::2] if options.quick else SCENARIOS):
        with Yard(options.folder / str(number)) as yard:
            yard.start().start_node(NODE)
            async with yard.client() as client:
                await client.call(CreateProjectRequest(name="heavy", settings={"max_running": 1}))
                async for figure in scenario(yard, client, 10 if options.quick else 1):
                    yield figure
