"""The names and limits of pipelines and the merge queue, which services and clients share."""

from taskyard._support.enums import enum_word
from taskyard._support.limits import KIB, MIB
from taskyard.v1.pipeline_service_pb2 import PipelineSpec
from taskyard.v1.task_pb2 import STAGE_MERGE, STAGE_PLAN, STAGE_REVIEW, STAGE_WORK, Stage, TaskSpec

# Labels and executors that start with this are not for submitters.
OWN_PREFIX = "taskyard/"
# On a pipeline's own task and on its steps. The value is the pipeline's id.
PIPELINE_LABEL = "taskyard/pipeline"
# The value is "pipeline" on a pipeline's own task, and "delivery" on a task that lands a commit.
KIND_LABEL = "taskyard/kind"

# No node offers this one.
PIPELINE_EXECUTOR = "taskyard/pipeline"
# These land commits in a repository on the node's disk, and in one that takes credentials.
LAND_EXECUTOR = "taskyard/land"
PUSH_EXECUTOR = "taskyard/push"
# The one that any submitter may name. It prepares a repository and runs its checks.
ENV_EXECUTOR = "taskyard/env"

ROLES = {STAGE_PLAN: "planner", STAGE_WORK: "worker", STAGE_REVIEW: "reviewer", STAGE_MERGE: "merger"}

MAX_GOAL_BYTES = 64 * KIB
MAX_SUBTASKS = 200
MAX_SUBTASK_NAME_LENGTH = 80
MAX_SUBTASK_PROMPT_BYTES = 32 * KIB
MAX_MANIFEST_BYTES = 1 * MIB
MAX_ROUNDS = 10
DEFAULT_ROUNDS = 3
DEFAULT_STALL_SECONDS = 1200

# The fields that mean the same in a PipelineSpec and a TaskSpec.
_SHARED = set(PipelineSpec.DESCRIPTOR.fields_by_name) & set(TaskSpec.DESCRIPTOR.fields_by_name)


def as_task(spec: PipelineSpec) -> TaskSpec:
    """The goal as one task."""
    return TaskSpec(
        prompt=spec.goal, **{field.name: value for field, value in spec.ListFields() if field.name in _SHARED}
    )


def stage_name(stage: Stage.ValueType) -> str:
    return enum_word(Stage.DESCRIPTOR, stage)
