"""A text-only pipeline against a real small model: `python -m tests.scheduler.pipelines.llama`.

So small a model plans badly. What is checked is that the pipeline ends, and that all it says is the model's.
"""

import json

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, GetPipelineRequest, PipelineSpec
from tests.node.agents.llama import run_against_the_model

PATIENCE = 1200
GOAL = "Name one fruit and one vegetable."


async def check(yard):
    async with yard.client() as client:
        spec = PipelineSpec(
            goal=GOAL, executor="llama", max_subtasks=2, plan_rounds=2, review_rounds=2, max_attempts=1
        )
        id = (await client.call(CreatePipelineRequest(spec=spec))).task.id
        task = await client.wait(id, PATIENCE)
        pipeline = (await client.call(GetPipelineRequest(id=id))).pipeline
        steps = [await client.get(each.task_id) for each in pipeline.steps]
    print(yard.cli("pipeline", "get", id).stdout)
    assert task.usage.input_tokens, "the model was never reached"
    if task.status == tasks.TASK_STATUS_COMPLETED:
        assert task.result.output == steps[-1].result.output and steps[-1].usage.output_tokens
        assert all(each.verdicts[-1].approved for each in pipeline.subtasks)
        print(task.result.output)
    else:
        assert not task.result.output and any(each.id[:8] in task.failure.message for each in steps)
    if pipeline.manifest.version:
        planner = [each for each in steps if each.spec.step.stage == tasks.STAGE_PLAN][-1]
        planned = [each["name"].strip() for each in json.loads(planner.result.output)["subtasks"]]
        assert [each.name for each in pipeline.manifest.subtasks] == planned


if __name__ == "__main__":
    run_against_the_model(check)
