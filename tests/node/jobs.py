"""Functions for python executors. The prompt names what to do."""

import asyncio
import sys
import time
from pathlib import Path

from taskyard.v1.task_pb2 import Result
from taskyard_node.context import current_task

_running = set()


async def quick(spec):
    verb, _, rest = spec.prompt.partition(" ")
    if verb == "nap":
        await asyncio.sleep(0.01)
        return f"{current_task().id} {rest}"
    if verb == "say":
        return rest
    if verb == "crowd":
        _running.add(current_task().id)
        await asyncio.sleep(0)
        together = len(_running)
        _running.remove(current_task().id)
        return str(together)
    if verb == "hang":
        try:
            Path(f"{rest}.started").touch()
            await asyncio.Event().wait()
        finally:
            Path(f"{rest}.ended").touch()
    if verb == "own-timeout":
        async with asyncio.timeout(0.01):
            await asyncio.Event().wait()
    if verb == "raise":
        raise ValueError(rest)
    if verb == "exit":
        sys.exit(3)
    if verb == "large":
        return "é" * int(rest)
    if verb == "deep":
        result = Result()
        value = result.data
        for _ in range(2000):
            value = value.list_value.values.add()
        return result
    if verb == "surrogate":
        return "a\udc80b"
    return {"verb": verb, "rest": rest}


def blocking(spec):
    task = current_task()
    if spec.prompt == "gather":
        task.log("gathering")
        task.progress("half way", 100 * 1 / 2)
        return str(sum(len(each.result.output) for each in task.dependencies))
    Path(f"{spec.prompt}.started").touch()
    while not Path(spec.prompt).exists():
        time.sleep(0.02)
    return "released"
