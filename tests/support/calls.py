"""Short forms for calls through the SDK."""

import asyncio

import pytest

from taskyard import TaskSpec, TaskyardError
from taskyard.v1.task_pb2 import TASK_STATUS_PROCESSING
from tests.support.waiting import eventually


def echo(prompt="hello", **fields):
    return TaskSpec(executor="echo", prompt=prompt, **fields)


async def refusal(awaitable):
    with pytest.raises(TaskyardError) as caught:
        await awaitable
    assert "\n" not in caught.value.message
    return caught.value


async def succeeds(awaitable):
    (outcome,) = await asyncio.gather(awaitable, return_exceptions=True)
    return not isinstance(outcome, Exception)


async def until_running(client, task_id):
    async def running():
        return (await client.get(task_id)).status == TASK_STATUS_PROCESSING

    await eventually(running, "the task to start")
