"""kill -9 of each process in turn, in the middle of a run."""

import asyncio
from collections import Counter

import pytest

from taskyard import TaskSpec
from taskyard.v1.event_pb2 import EVENT_TYPE_COMPLETED
from tests.support.waiting import eventually

NODE = """
slots = 8
[executors.slow]
kind = "python"
function = "tests.gateway.api.test_crashes:slow"
"""


async def slow(spec):
    await asyncio.sleep(0.02)
    return spec.prompt


@pytest.mark.both_stores
async def test_every_acknowledged_task_ends_with_exactly_one_result(new_yard):
    yard = new_yard().start()
    node = yard.start_node(NODE)
    acknowledged, stopping = {}, asyncio.Event()
    async with yard.client() as client:

        async def submit(lane):
            for number in range(10**6):
                if stopping.is_set():
                    return
                task = await client.submit(TaskSpec(executor="slow", prompt=f"{lane}-{number}"))
                acknowledged[task.id] = task.spec.prompt
                if number % 4 == 3:
                    await client.wait(task.id)

        async def progress():
            goal = len(acknowledged) + 60
            await eventually(lambda: len(acknowledged) >= goal, "more tasks")

        lanes = [asyncio.create_task(submit(lane)) for lane in range(4)]
        for service in (yard.scheduler, yard.gateway, node):
            await progress()
            service.kill()
            service.start(wait=False)
        await progress()
        stopping.set()
        await asyncio.gather(*lanes)
        await asyncio.gather(*(client.wait(id) for id in list(acknowledged)[-40:]))

        assert {task.id: task.result.output async for task in client.export()} == acknowledged
        completions = Counter(
            [event.task_id async for event in client.events() if event.type == EVENT_TYPE_COMPLETED]
        )
        assert completions == dict.fromkeys(acknowledged, 1)
