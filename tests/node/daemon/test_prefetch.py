"""A real node that takes quick tasks beyond its slots."""

import pytest

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_CANCELLED
from tests.node.helpers import completed, running_node
from tests.support.waiting import eventually

SLOTS = 16
CONFIG = f"""
slots = {SLOTS}
[executors.quick]
kind = "python"
function = "tests.node.jobs:quick"
"""


def quick(prompt):
    return TaskSpec(executor="quick", prompt=prompt, max_attempts=1)


@pytest.fixture(scope="module")
async def client(shared_yard):
    async with running_node(shared_yard, CONFIG) as (_, client):
        yield client


async def test_no_more_than_the_slots_run_at_once(client):
    tasks = await client.submit_many([quick("crowd")] * 1000)
    await completed(client, tasks[-1])
    together = [int((await completed(client, task)).result.output) for task in tasks[::7]]
    assert 1 < max(together) <= SLOTS


async def test_tasks_behind_slow_ones_go_back_unstarted_and_can_be_cancelled(client, tmp_path):
    specs = [quick("give it")] * 600 + [quick(f"hang {tmp_path}/slow")] * SLOTS
    specs += [quick(f"hang {tmp_path}/cancelled"), *[quick("give it")] * 20]
    tasks = await client.submit_many(specs)
    slow, cancelled, behind = tasks[600 : 600 + SLOTS], tasks[-21], tasks[-20:]
    await completed(client, tasks[599])
    await client.cancel(cancelled.id)

    async def went_back():
        task = await client.get(behind[0].id)
        return task.runs == 1 and task.attempts == 0 and not task.HasField("failure")

    await eventually(went_back)
    for task in slow:
        await client.cancel(task.id)
    assert {(await completed(client, task)).attempts for task in behind} == {1}
    assert (await client.get(cancelled.id)).status == TASK_STATUS_CANCELLED
    assert not (tmp_path / "cancelled.started").exists()
