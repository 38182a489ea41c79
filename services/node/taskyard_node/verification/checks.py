"""The command that a check stands for on this node."""

from collections.abc import Sequence
from typing import NamedTuple

from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.config.node import NodeConfig
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.commands import shell


class Check(NamedTuple):
    name: str
    argv: Sequence[str]


def resolve(check: str, config: NodeConfig, *, is_allowed: bool = False) -> Check:
    command = config.checks.get(check, check if config.runs_any_check or is_allowed else None)
    if command is None:
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK,
            f"This node runs only the checks in its config, and {quoted(check)} is not one: "
            "add it under [checks], or set free_form_checks = true",
        )
    return Check(check, shell(command) if isinstance(command, str) else command)
