"""Taskyard's own executors, which every node with repositories offers. Handlers do their work."""

from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, Result
from taskyard_common.landing import PREVIEW_EXECUTOR
from taskyard_common.pipelines import ENV_EXECUTOR, LAND_EXECUTOR, PUSH_EXECUTOR
from taskyard_node.config.node import NodeConfig
from taskyard_node.contract import AttemptFailed, Executor, ExecutorConfig, Run, Traits

# It has no entry point, since no config may name it.
KIND = "land"


class LandExecutor(Executor):
    # Its tasks run checks, so a node that cannot confine them must not offer it.
    traits = Traits(starts_processes=True)

    async def turn(self, run: Run, prompt: str) -> Result:
        """A landing takes no turns, so this is some other task."""
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK, "Only the merge queue lands commits: use `taskyard merge`"
        )


def with_landing(config: NodeConfig) -> NodeConfig:
    names = [LAND_EXECUTOR] if any(each.startswith(("/", "file:", "*")) for each in config.repos) else []
    if any(each.push for each in config.repositories.values()):
        names.append(PUSH_EXECUTOR)
    if config.repos:
        names += [PREVIEW_EXECUTOR, ENV_EXECUTOR]
    executors = config.executors | {name: ExecutorConfig(kind=KIND) for name in names}
    return config.model_copy(update={"executors": executors})
