"""The work of the executor taskyard/env: prepare a repository and run its checks, with no agent."""

from contextlib import AsyncExitStack

from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, FAILURE_CODE_SETUP_FAILED, Result
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.description import as_lines, checks_to_try, describe
from taskyard_node.handlers.runtime import RepositoryWorkplace
from taskyard_node.handlers.task import Work
from taskyard_node.task_io.results import set_data
from taskyard_node.verification.named import resolve
from taskyard_node.workdir import RepositoryWorkdir


class EnvironmentCheck(Work):
    async def do(self, digest: str, cleanup: AsyncExitStack) -> None:
        place, workdir, config = self._place, self._workdir, self._attempt.services.config
        if not (isinstance(place, RepositoryWorkplace) and isinstance(workdir, RepositoryWorkdir)):
            raise AttemptFailed(
                FAILURE_CODE_INVALID_TASK, "Only a repository has an environment: give --repo"
            )
        names = await checks_to_try(place.preparer, self._spec.verify)
        self._checks = [resolve(name, config, is_allowed=True) for name in names]
        description = describe(place.preparer, workdir, names)
        self._answer = Result(output="".join(f"{name}: {value}\n" for name, value in as_lines(description)))
        set_data(self._answer, description)
        if await place.open(cleanup):
            raise AttemptFailed(
                FAILURE_CODE_SETUP_FAILED, "The detected setup failed: see the result's notes"
            )
        if not names:  # Checks would have started the services.
            await place.before_turn()
        await self._check(workdir.start.base, rounds=1)

    async def wrap_up(self) -> None:
        await self._place.stop()
        self._describe(result := self._attempt.report.result)
        await self._store_output(result)
