"""Runs a task's checks."""

from collections.abc import Sequence

from taskyard.errors import quoted
from taskyard.limits import KIB
from taskyard.times import duration
from taskyard.v1.log_pb2 import LOG_KIND_NOTICE, LOG_KIND_STDERR, LogEntry
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, CheckRun
from taskyard_node.config import NodeConfig
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.pipes import Tail, communicate
from taskyard_node.secrets import Secrets

_TAIL_LENGTH = 4 * KIB


def resolve(check: str, config: NodeConfig) -> Sequence[str]:
    """The arguments that a check stands for on this node."""
    command = config.checks.get(check, check if config.runs_any_check else None)
    if command is None:
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK,
            f"This node runs only the checks in its config, and {quoted(check)} is not one: "
            "add it under [checks], or set free_form_checks = true",
        )
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


async def run_check(run: Run, check: str, argv: Sequence[str], secrets: Secrets) -> CheckRun:
    """Run a check or a setup command. It gets none of the executor's variables or files."""
    tail, started = Tail(_TAIL_LENGTH), run.elapsed()
    # Redacted before it is cut, or the cut could leave half of a secret.
    stdout, stderr = secrets.redactor.stream(), secrets.redactor.stream()

    async def keep(text: str) -> None:
        tail.add(text)
        await run.log(LogEntry(kind=LOG_KIND_STDERR, text=text))

    await run.log(LogEntry(kind=LOG_KIND_NOTICE, text=f"Running: {check}"))
    async with run.confinement.spawn(argv) as process:
        status = await communicate(
            process, "", lambda text: keep(stdout.feed(text)), lambda text: keep(stderr.feed(text))
        )
    await keep(stdout.flush() + stderr.flush())
    took = duration(run.elapsed() - started)
    return CheckRun(command=check, exit_code=status, output_tail=tail.text, duration=took)
