"""An executor that applies the task's prompt as a patch. The node commits the change and runs the checks.

Install it into the node's Python environment, with `pip install ./examples/executor-plugin`, and add this
to the node's config:

    [executors.patch]
    kind = "patch"
"""

import asyncio
from pathlib import Path

from taskyard_node.contract import AttemptFailed, Executor, ProcessConfig, Result, Run, Traits


class Config(ProcessConfig):
    ignore_whitespace: bool = False


class Patch(Executor):
    # It cannot act on failed checks, and a retry must apply the patch to a clean checkout.
    traits = Traits(is_agent=False, starts_processes=True, resumes=False)

    def __init__(self, config: Config) -> None:
        self._config = config

    async def turn(self, run: Run, prompt: str) -> Result:
        argv = ["git", "apply", "--apply", "--stat"]
        if self._config.ignore_whitespace:
            argv.append("--ignore-whitespace")
        # The process starts in the workdir, inside the task's sandbox.
        async with run.confinement.spawn(argv, env=self._config.environment()) as process:
            process.stdin.write(prompt.encode() if prompt.endswith("\n") else f"{prompt}\n".encode())
            process.stdin.close()
            output, errors = await asyncio.gather(process.stdout.read(), process.stderr.read())
            status = await process.wait()
        if status:
            cause = errors.decode(errors="replace").strip()
            raise AttemptFailed("FAILURE_CODE_INVALID_TASK", f"The patch does not apply: {cause}")
        return Result(output=output.decode(errors="replace"))


def create(name: str, config: Config, folder: Path) -> Patch:
    return Patch(config)
