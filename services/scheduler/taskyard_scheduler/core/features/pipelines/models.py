"""The model and effort of each step."""

from taskyard.v1.pipeline_service_pb2 import PipelineSpec
from taskyard.v1.task_pb2 import STAGE_WORK, ModelChoice, TaskSpec
from taskyard_common.pipelines import ROLES


def choose(step: TaskSpec, asked: PipelineSpec) -> None:
    """A role's choice is for the executor that has the role, since no other would know the model."""
    if (role := ROLES.get(step.step.stage)) is None:
        return
    named = asked.workers if step.step.stage == STAGE_WORK else filter(None, [getattr(asked, role)])
    holders = list(named) or [asked.executor]
    for executor in dict.fromkeys((step.executor, *step.fallback_executors)):
        general = executor == asked.executor
        choice = ModelChoice(model=asked.model * general, effort=asked.effort * general)
        for name in (executor, role * (executor in holders)):
            if name in asked.role_models:
                choice.MergeFrom(asked.role_models[name])
        if executor == step.executor:
            step.model, step.effort = choice.model, choice.effort
        elif choice.ByteSize():
            step.executor_models[executor].CopyFrom(choice)
