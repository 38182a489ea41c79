"""Pipelines in the core's simulation, where the test plays every agent."""

from types import SimpleNamespace

from google.protobuf.json_format import ParseDict

from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.project_service_pb2 import Project
from taskyard.v1.task_pb2 import Result
from taskyard.v1.task_service_pb2 import AMEND_DELIVERY_LIVE
from taskyard_common.pipelines import stage_name
from taskyard_gateway.rules.rule import Admission
from taskyard_gateway.rules.table import RULES
from taskyard_scheduler.queries.pipelines import get

BASE, COMMIT = "b" * 40, "c" * 40


def agent(name, kind=None):
    return ExecutorOffer(name=name, kind=kind or name, amend=AMEND_DELIVERY_LIVE)


def subtask(name, *after, **fields):
    return {
        "name": name,
        "prompt": f"Do {name}",
        "executor": "codex",
        "needs": [],
        "after": list(after),
        **fields,
    }


def admitted(request):
    """The request as the gateway passes it on."""
    RULES[type(request)].check(request, Admission(None, Project()))
    return request


class Played:
    def __init__(self, sim, node):
        self.sim, self.node = sim, node

    async def start(self, may_approve=True, **fields):
        spec = api.PipelineSpec(**{"goal": "Add an export", "executor": "codex", "repo": "/repo", **fields})
        request = admitted(api.CreatePipelineRequest(spec=spec))
        self.id = (await self.sim.call(request, may_approve)).task.id
        return self.id

    async def get(self):
        replica = SimpleNamespace(store=self.sim.store, state=self.sim.state)
        return (await get(replica, api.GetPipelineRequest(id=self.id, project="default"), None)).pipeline

    async def running(self):
        """The tasks on the node, by names such as "plan" and "review a"."""
        tasks = [await self.sim.get(id) for id in self.node.tasks]
        return {
            f"{stage_name(each.spec.step.stage)} {each.spec.step.subtask}".strip(): each for each in tasks
        }

    async def task(self, name):
        return (await self.running())[name]

    async def finish(self, name, data=None, **parts):
        task = await self.task(name)
        result = Result(commit_sha=COMMIT, base_sha=BASE, output=f"{name} is done")
        if data is not None:
            ParseDict(data, result.data)
        await self.node.finish(
            task.id, **{"result": result, "amendments_seen": len(task.amendments), **parts}
        )
        return task

    async def fail(self, name, code):
        await self.node.fail(code, (await self.task(name)).id)

    async def plan(self, *subtasks, **parts):
        return await self.finish("plan", {"subtasks": list(subtasks)}, **parts)

    async def review(self, name, verdict="approve", comments="", **parts):
        return await self.finish(f"review {name}", {"verdict": verdict, "comments": comments}, **parts)

    async def complete(self, *names):
        for name in names:
            await self.finish(f"work {name}")
            await self.review(name)

    async def restart(self):
        await self.sim.restart()
        await self.node.connect(reconnected=True)
