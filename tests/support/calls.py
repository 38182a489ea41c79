"""Short forms for calls through the SDK."""

import pytest

from taskyard import (
    TaskSpec,
    TaskyardError,
)


def echo(prompt="hello", **fields):
    return TaskSpec(executor="echo", prompt=prompt, **fields)


async def refusal(awaitable):
    with pytest.raises(TaskyardError) as caught:
        await awaitable
    assert "\n" not in caught.value.message
    return caught.value
