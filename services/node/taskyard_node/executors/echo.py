"""Answers with the task's own input. It is for trying the plumbing, and calls no model."""

from pathlib import Path

from taskyard_node.contract import (
    Call,
    ExecutorConfig,
    InProcessExecutor,
    Traits,
)
from taskyard_node.task_io.inputs import plain_input

Config = ExecutorConfig


class Echo(InProcessExecutor):
    traits = Traits(starts_processes=False, resumes=False)

    async def run(self, call: Call) -> str:
        return plain_input(call.assignment)


def create(name: str, config: Config, folder: Path) -> Echo:
    return Echo()
