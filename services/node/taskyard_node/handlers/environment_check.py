"""The handler of the executor taskyard/env: prepare a repository and run its checks, with no agent."""

from contextlib import AsyncExitStack

from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, FAILURE_CODE_SETUP_FAILED, Result
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.description import as_lines, checks_to_try, describe
from taskyard_node.handlers.runtime import RepositoryRuntime
from taskyard_node.handlers.task import Handler
from taskyard_node.task_io.results import set_data
from taskyard_node.verification.checks import resolve
from taskyard_node.workdir import RepositoryWorkdir


class EnvironmentCheckHandler(Handler):
    async def run(self, dependency_summary: str, cleanup: AsyncExitStack) -> None:
        runtime, workdir, config = self._runtime, self._workdir, self._attempt.resources.config
        if not (isinstance(runtime, RepositoryRuntime) and isinstance(workdir, RepositoryWorkdir)):
            raise AttemptFailed(
                FAILURE_CODE_INVALID_TASK, "Only a repository has an environment: give --repo"
            )
        names = await checks_to_try(runtime.preparer, self._spec.verify)
        self._checks = [resolve(name, config, is_allowed=True) for name in names]
        description = describe(runtime.preparer, workdir, names)
        self._answer = Result(output="".join(f"{name}: {value}\n" for name, value in as_lines(description)))
        set_data(self._answer, description)
        if await runtime.open(cleanup):
            raise AttemptFailed(
                FAILURE_CODE_SETUP_FAILED, "The detected setup failed: see the result's notes"
            )
        if not names:  # Checks would have started the services.
            await runtime.before_turn()
        await self._check(workdir.start.base, rounds=1)

    async def wrap_up(self) -> None:
        await self._runtime.stop()
        self._describe(result := self._attempt.report.result)
        await self._store_output(result)
