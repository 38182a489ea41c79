"""Runs one command from the node's config. The task chooses only what goes to its standard input."""

import os
import shutil
from pathlib import Path

from pydantic import Field

from taskyard._screening.secret_fields import is_secret_name
from taskyard._support.limits import MAX_RESULT_BYTES
from taskyard.v1.log_pb2 import LOG_KIND_STDERR, LogEntry
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED, Evidence, Result
from taskyard_node.contract import (
    AttemptFailed,
    Executor,
    Permissions,
    ProcessConfig,
    Run,
    Traits,
)
from taskyard_node.task_io.model_hosts import model_hosts
from taskyard_node.task_io.pipes import Tail, communicate, describe_exit


class Config(ProcessConfig):
    argv: list[str] = Field(min_length=1)
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    resume: bool = True

    def permissions(self) -> Permissions:
        return Permissions(self.pass_env, self.allow_hosts, self.readable, self.writable)


class Command(Executor):
    def __init__(self, config: Config) -> None:
        self._config = config
        self._program = os.path.expanduser(config.argv[0])  # noqa: PTH111  # A Path would drop a leading ./
        self._secrets = [value for name, value in config.env.items() if is_secret_name(name)]
        self.traits = Traits(resumes=config.resume)

    def secrets(self) -> list[str]:
        return self._secrets

    def model_hosts(self) -> list[str]:
        return model_hosts(self._config.environment())

    async def turn(self, run: Run, prompt: str) -> Result:
        config, errors = self._config, Tail()
        answer = ""  # The start of the output as it was printed, for output_schema.

        async def on_stdout(text: str) -> None:
            nonlocal answer
            if len(answer) <= MAX_RESULT_BYTES:
                answer += text
            await run.write_output(text)

        async def on_stderr(text: str) -> None:
            errors.add(text)
            await run.log(LogEntry(kind=LOG_KIND_STDERR, text=text))

        async with run.confinement.spawn(
            [self._program, *config.argv[1:]],
            env=config.environment(),
            readable=[path.expanduser().absolute() for path in config.readable],
            writable=[path.expanduser().absolute() for path in config.writable],
        ) as process:
            status = await communicate(process, prompt, on_stdout, on_stderr)
        result = Result(output=answer, evidence=Evidence(exit_code=status))
        if status:
            message = errors.after(f"{config.argv[0]} {describe_exit(status)}")
            raise AttemptFailed(FAILURE_CODE_EXECUTOR_FAILED, message, result=result)
        return result

    async def diagnose(self) -> str | None:
        program = self._program
        in_workdir = "/" in program and not program.startswith("/")
        if in_workdir or shutil.which(program, path=self._config.env.get("PATH")):
            return None
        return f"{program} was not found: install it, or give its full path in argv"


def create(name: str, config: Config, folder: Path) -> Command:
    return Command(config)
