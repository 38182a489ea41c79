"""What the suite's node runs."""

import re

from bench.inputs import LINE, graph
from taskyard.v1.task_pb2 import STAGE_PLAN, STAGE_REVIEW
from taskyard_node.context import current_task
from tests.support.agents import executor_settings, toml
from tests.support.model_server import say

CAPABILITIES = [f"can-{number}" for number in range(16)]
ANSWER = "Ultramarine"
NODE = f"""
slots = 100
isolation = "host"
question_grace_seconds = 0
capabilities = {CAPABILITIES}
executors.echo.kind = "echo"
executors.shell = {{kind = "cmd", argv = ["sh"]}}
""" + "".join(
    f'executors.{name} = {{kind = "python", function = "{__name__}:{name}"}}\n'
    for name in ("depth", "talk", "fail_once", "agent")
)


def asker(model):
    return f"executors.asker = {toml(executor_settings('openai', model))}\n"


def ask_once(request):
    return say("Painted." if ANSWER in request.text else "Which colour should it be?")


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
    return {"subtasks": [links | fixed for links in graph(shape, int(count))]}
