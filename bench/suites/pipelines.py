"""The pause between a pipeline's stages as a node sees it, and how a manifest's cost grows with its size."""

import statistics
import time

from bench.figures import Figure, cpu_seconds, percentile
from bench.inputs import graph
from taskyard._transport.channels import open_channel
from taskyard.home import Home
from taskyard.v1.node_service_pb2 import AttemptResult, ConnectRequest
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from taskyard.v1.task_pb2 import STAGE_MERGE, STAGE_PLAN, STAGE_REVIEW, TASK_STATUS_COMPLETED, Result
from tests.support.played_node import PlayedNode
from tests.support.tenant import Tenant
from tests.support.yard import Yard

PROMPT = "x" * 1000


def manifest(shape, count):
    return [links | {"prompt": PROMPT} for links in graph(shape, count)]


async def play(client, node, subtasks):
    """Answer each step at once, one to a message. Gives the time from each result to the next step."""
    request = CreatePipelineRequest(spec=PipelineSpec(goal=PROMPT, executor="played"))
    id, pauses = (await client.call(request)).task.id, []
    step = await node.take()
    while True:
        result, stage = Result(output=PROMPT), step.spec.step.stage
        if stage == STAGE_PLAN:
            result.data.struct_value["subtasks"] = subtasks
        elif stage == STAGE_REVIEW:
            result.data.struct_value["verdict"] = "approve"
        report = AttemptResult(task_id=step.task_id, attempt_token=step.attempt_token, result=result)
        began = time.perf_counter()
        await node.call.write(ConnectRequest(results=[report], claim=1))
        if stage == STAGE_MERGE:
            assert (await client.wait(id)).status == TASK_STATUS_COMPLETED
            return pauses
        # Waiting for the acknowledgement gives each step a commit of its own, which is the costly case.
        while step.attempt_token not in (await node.read()).accepted:
            pass
        step = await node.take()
        pauses.append(1000 * (time.perf_counter() - began))


async def run(options):
    repeats = 1 if options.quick else 5
    # The played node sends no heartbeats.
    with Yard(options.folder / "yard", lease_seconds=3600) as yard:
        async with (
            Tenant(yard.start()) as tenant,
            tenant.client() as client,
            open_channel(yard.address, Home(yard.home)) as channel,
            PlayedNode(channel, tenant) as node,
        ):
            await play(client, node, manifest("chain", 2))
            pauses = [
                ms for _ in range(10 * repeats) for ms in await play(client, node, manifest("chain", 3))
            ]
            note = f"median {statistics.median(pauses):.1f} ms over {len(pauses)}"
            yield Figure(
                "From a stage's result to the next assignment, p99",
                percentile(pauses, 99),
                "ms",
                at_most=50,
                note=note,
            )

            for shape in ("chain", "fan-in"):
                took, cpu = {}, {}
                for count, times in ((20, 10 * repeats), (200, repeats)):
                    began, spent = time.perf_counter(), cpu_seconds(yard.scheduler.pid)
                    for _ in range(times):
                        await play(client, node, manifest(shape, count))
                    took[count] = (time.perf_counter() - began) / times
                    cpu[count] = (cpu_seconds(yard.scheduler.pid) - spent) / times
                for name, cost in (("Time", took), ("Scheduler CPU", cpu)):
                    note = f"{cost[200]:.2f} s against {cost[20]:.2f} s"
                    measure = f"{name} for a {shape} of 200 subtasks against one of 20"
                    yield Figure(measure, cost[200] / cost[20], "times", at_most=13, note=note)
