"""The executor. It keeps its own record of what it ran, apart from anything that Taskyard stores."""

import asyncio
import os
import secrets
from functools import cache

from taskyard_node.context import current_task

NODE_CONFIG = """
slots = 50
drain_seconds = 1
[executors.job]
kind = "python"
function = "tests.chaos.job:run"
"""


@cache
def _journal():
    return os.open(os.environ["CHAOS_JOURNAL"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


async def run(spec):
    """The prompt is a name, the seconds to take and the lines to log. No two executions give one output."""
    name, seconds, lines = spec.prompt.split()
    task = current_task()
    output = f"{name} {task.run} {secrets.token_hex(4)}"
    os.write(_journal(), f"{output}\n".encode())
    for line in range(int(lines)):
        task.log(str(line))
        await asyncio.sleep(float(seconds) / int(lines))
    if not int(lines) and float(seconds):
        await asyncio.sleep(float(seconds))
    return output
