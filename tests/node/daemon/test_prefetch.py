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


async def test_slow_tasks_leave_the_last_slot_to_the_prefetched_ones(client, tmp_path):
    """A busy machine may send some back once, so this asks for one round in which none went."""
    mixed = [quick("say"), quick(f"hang {tmp_path}/slow")] * (SLOTS - 1)

    async def none_went_back():
        tasks = await client.submit_many([quick("say")] * 600 + mixed + [quick("say")] * 5)
        runs = (await completed(client, tasks[-1])).runs
        for task in tasks[601:-5:2]:
            await client.cancel(task.id)
        return runs == 1

    await eventually(none_went_back)


async def test_tasks_behind_slow_ones_go_back_unstarted_and_can_be_cancelled(client, tmp_path):
    specs = [quick("say")] * 600 + [quick(f"hang {tmp_path}/slow")] * SLOTS
    specs += [quick(f"hang {tmp_path}/cancelled"), *[quick("say")] * 5]

    async def some_prefetched():
        """A pause on a busy machine closes the window, so this may take another round."""
        tasks = await client.submit_many(specs)
        await completed(client, tasks[599])
        if (await client.get(tasks[-5].id)).runs:
            return tasks[600:-6], tasks[-6], tasks[-5:]
        for task in reversed(tasks[600:]):
            await client.cancel(task.id)
        return None

    slow, cancelled, behind = await eventually(some_prefetched)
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
