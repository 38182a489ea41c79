"""Taskyard's own executors, which every node with repositories has. They take no turns: see work_for."""

from pathlib import Path
from typing import TYPE_CHECKING

from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, Result
from taskyard.v1.task_service_pb2 import AMEND_DELIVERY_UNSPECIFIED
from taskyard_common.landing import PREVIEW_EXECUTOR
from taskyard_common.pipelines import ENV_EXECUTOR, LAND_EXECUTOR, PUSH_EXECUTOR
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.executors.settings import ProcessConfig

if TYPE_CHECKING:
    from taskyard_node.config.node import NodeConfig

# It runs checks, so a node that cannot confine them must not offer it.
Config = ProcessConfig


class Lander:
    amend = AMEND_DELIVERY_UNSPECIFIED
    secrets = ()

    async def turn(self, run: Run, prompt: str) -> Result:
        """A delivery takes no turns, so this is some other task."""
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK, "Only the merge queue lands commits: use `taskyard merge`"
        )

    async def save_conversation(self, run: Run, into: Path) -> bool:
        return False

    async def restore_conversation(self, run: Run, saved: Path) -> None:
        pass

    async def diagnose(self) -> str | None:
        return None


def create(name: str, config: Config, folder: Path) -> Lander:
    return Lander()


def with_landing(config: "NodeConfig") -> "NodeConfig":
    names = [LAND_EXECUTOR] if any(each.startswith(("/", "file:", "*")) for each in config.repos) else []
    if any(each.push for each in config.repositories.values()):
        names.append(PUSH_EXECUTOR)
    if config.repos:
        names += [PREVIEW_EXECUTOR, ENV_EXECUTOR]
    executors = config.executors | {name: Config(kind="land") for name in names}
    return config.model_copy(update={"executors": executors})
